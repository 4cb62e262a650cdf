// Clocks the board's logic, and plays the USB serial adapter on its two pins.
#include <cstdint>

#include "Vtop.h"
#include "verilated.h"

namespace {
struct Board {
    VerilatedContext context;
    Vtop top{&context, ""};
    int rx_clock = -1;  // Cycles since a start bit, or -1.
    unsigned rx_frame = 0;

    void tick(uint8_t*& received) {
        for (int level : {0, 1}) {
            top.clk = level;
            top.eval();
        }
        if (rx_clock < 0 && top.tx) return;
        if (++rx_clock % DIVISOR != DIVISOR / 2) return;
        rx_frame = rx_frame >> 1 | top.tx << 9;
        if (rx_clock / DIVISOR < 9) return;
        if (top.tx) *received++ = rx_frame >> 1;
        rx_clock = -1;
    }
};
}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT Board* board_open() {
    Board* board = new Board;
    board->top.rx = 1;
    return board;
}

// Sends `count` bytes, then idles for `idle` bytes' time. Gives how many bytes came back.
EXPORT int board_exchange(Board* board, const uint8_t* sent, int count, int idle, uint8_t* received) {
    uint8_t* end = received;
    for (int n = 0; n < count + idle; ++n) {
        const unsigned frame = n < count ? 0x200 | sent[n] << 1 : 0x3ff;
        for (int cycle = 0; cycle < 10 * DIVISOR; ++cycle) {
            board->top.rx = frame >> cycle / DIVISOR & 1;
            board->tick(end);
        }
    }
    return end - received;
}
