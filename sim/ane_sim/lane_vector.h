// What generated lane code is written in. Included once for each array, inside its namespace,
// after COUNT, VISIBLE, IN_PITCH and OUT_PITCH. U is one lane's value and V a vector of them.

constexpr unsigned WIDTH = VISIBLE < NATIVE_WIDTH ? VISIBLE : NATIVE_WIDTH;
using U = uint32_t;
typedef uint32_t V __attribute__((vector_size(4 * WIDTH)));
typedef int32_t Signed __attribute__((vector_size(4 * WIDTH)));
typedef uint16_t Halves __attribute__((vector_size(2 * WIDTH)));
typedef uint64_t Pairs __attribute__((vector_size(8 * WIDTH)));

inline V all(U value) { return V{} + value; }

inline U mux(U select, U if_set, U if_clear) { return select ? if_set : if_clear; }
inline V mux(V select, V if_set, V if_clear) { return select != 0 ? if_set : if_clear; }
inline U equal(U a, U b) { return a == b; }
inline V equal(V a, V b) { return a == b ? all(1) : V{}; }
inline U less(U a, U b) { return a < b; }
inline V less(V a, V b) { return a < b ? all(1) : V{}; }
inline U less_signed(U a, U b) { return int32_t(a) < int32_t(b); }
inline V less_signed(V a, V b) { return Signed(a) < Signed(b) ? all(1) : V{}; }

// BITS is the width of `places`.
template <unsigned BITS, class T> inline T shift_left(T value, T places) {
    return BITS <= 5 ? value << places : mux(places >> 5, T{}, value << (places & 31));
}
template <unsigned BITS, class T> inline T shift_right(T value, T places) {
    return BITS <= 5 ? value >> places : mux(places >> 5, T{}, value >> (places & 31));
}
template <class T> inline T funnel(T high, T low, T places) {
    return low >> places | high << 1 << (places ^ 31);
}

inline U look_up(const U* table, U index) { return table[index]; }
inline V look_up(const U* table, V index) {
    V found;
    for (unsigned n = 0; n < WIDTH; ++n) found[n] = table[index[n]];
    return found;
}

inline V indices(unsigned block) {
    V first;
    for (unsigned n = 0; n < WIDTH; ++n) first[n] = n;
    return first + block * WIDTH;
}

template <class T> inline T block_of(const U* bus, unsigned block) {
    T packed;
    std::memcpy(&packed, reinterpret_cast<const char*>(bus) + block * sizeof packed, sizeof packed);
    return packed;
}

template <unsigned PITCH, unsigned WORD> inline V load(const U* bus, unsigned block) {
    if (PITCH == 16) return __builtin_convertvector(block_of<Halves>(bus, block), V);
    if (PITCH == 32) return block_of<V>(bus, block);
    return __builtin_convertvector(block_of<Pairs>(bus, block) >> 32 * WORD, V);
}

template <unsigned PITCH, unsigned WORD> inline void store(U* bus, unsigned block, V value) {
    char* at = reinterpret_cast<char*>(bus) + block * WIDTH * PITCH / 8;
    if (PITCH == 16) {
        const Halves halves = __builtin_convertvector(value, Halves);
        std::memcpy(at, &halves, sizeof halves);
    } else {
        for (unsigned n = 0; n < WIDTH; ++n) {
            const U word = value[n];
            std::memcpy(at + n * PITCH / 8 + 4 * WORD, &word, 4);
        }
    }
}
