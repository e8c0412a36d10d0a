#include "multiply.h"

void multiply(size_t rows, size_t n, const double *a, const double *b, double *c)
{
    for (size_t i = 0; i < rows; i++)
        for (size_t k = 0; k < n; k++)
            for (size_t j = 0; j < n; j++)
                c[i * n + j] += a[i * n + k] * b[k * n + j];
}
