/* The unit of simulation speed: the engine's multiply-accumulate, one product at a time, over
 * 2,048 sums. Build it with -O2 -fno-tree-vectorize. Prints products per CPU second. */
#include <stdint.h>
#include <stdio.h>
#include <time.h>

#define SUMS 2048
#define WINDOWS 64
#define WEIGHTS 100000

static uint16_t window[WINDOWS][SUMS], weight[WEIGHTS];
int32_t sum[SUMS]; /* Not static, so that the compiler must compute them. */
uint8_t sticky[SUMS];

/* Of either sign, with an exponent from -9 to -2. */
static uint16_t draw(void) {
    static uint64_t x = 0x2545f4914f6cdd1d;
    x ^= x << 13, x ^= x >> 7, x ^= x << 17;
    return (x & 0x83ff) | (6 + (x >> 32) % 8) << 10;
}

static inline int field(uint16_t half) { return half >> 10 & 0x1f; }
static inline int binade(uint16_t half) { return (field(half) ? field(half) : 1) - 15; }
static inline int64_t digits(uint16_t half) { return (half & 0x7c00 ? 0x400 : 0) | (half & 0x3ff); }

static inline int64_t on_grid(uint16_t a, uint16_t b) {
    int exponents = binade(a) + binade(b);
    int64_t halves = digits(a) * digits(b) << 32 >> (35 - exponents);
    int64_t size = (halves + 1 >> 1) & -(int64_t)(exponents >= -16);
    int64_t flip = -(int64_t)((a ^ b) >> 15);
    return (size ^ flip) - flip;
}

int main(void) {
    for (int n = 0; n < WINDOWS * SUMS; n++) window[n / SUMS][n % SUMS] = draw();
    for (int n = 0; n < WEIGHTS; n++) weight[n] = draw();

    clock_t began = clock();
    for (int tap = 0; tap < WEIGHTS; tap++) {
        const uint16_t *pixels = window[tap % WINDOWS], factor = weight[tap];
        for (int lane = 0; lane < SUMS; lane++) {
            int64_t exact = sum[lane] + on_grid(pixels[lane], factor);
            sticky[lane] |= exact != (int32_t)exact;
            sum[lane] = exact > INT32_MAX ? INT32_MAX : exact < INT32_MIN ? INT32_MIN : (int32_t)exact;
        }
    }
    printf("%.0f\n", (double)WEIGHTS * SUMS * CLOCKS_PER_SEC / (clock() - began));
    return 0;
}
