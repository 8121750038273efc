// Arithmetic on dimensions. Division rounds down, and dividing by zero gives zero: the tensor in question is empty.
inline int64_t floor_div(int64_t a, int64_t b) { return b <= 0 ? 0 : a / b - (a % b < 0); }
inline int64_t ceil_div(int64_t a, int64_t b) { return floor_div(a + b - 1, b); }
inline int64_t floor_mod(int64_t a, int64_t b) { return b <= 0 ? 0 : a - floor_div(a, b) * b; }
inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
inline int64_t larger(int64_t a, int64_t b) { return a < b ? b : a; }
