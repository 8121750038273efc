// Arithmetic on dimensions. Division rounds down, and dividing by zero gives zero: the tensor in question is empty.
inline int64_t floor_div(int64_t a, int64_t b) { return b <= 0 ? 0 : a / b - (a % b < 0); }
inline int64_t ceil_div(int64_t a, int64_t b) { return floor_div(a + b - 1, b); }
inline int64_t floor_mod(int64_t a, int64_t b) { return b <= 0 ? 0 : a - floor_div(a, b) * b; }
inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
inline int64_t larger(int64_t a, int64_t b) { return a < b ? b : a; }
// A power that is too large for any size is 2^57.
inline int64_t whole_pow(int64_t base, int64_t exponent) {
    const int64_t too_large = int64_t(1) << 57;
    int64_t power = 1;
    for (; exponent > 0 && power < too_large; --exponent) power = base > too_large / power ? too_large : power * base;
    return power;
}
inline int64_t whole_log(int64_t a, int64_t base) { return a < base ? 0 : 1 + whole_log(a / base, base); }
inline int64_t whole_root(int64_t a, int64_t degree) {
    int64_t root = 0;
    for (int64_t bit = int64_t(1) << 28; bit > 0; bit /= 2) root += whole_pow(root + bit, degree) <= a ? bit : 0;
    return root;
}
