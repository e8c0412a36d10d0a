#include <stddef.h>

/* Adds a times b to c. a and c have `rows` rows, b has n, and all have n columns. */
void multiply(size_t rows, size_t n, const double *a, const double *b, double *c);
