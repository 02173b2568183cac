/* Three ways to add the product of two 256 x 256 row-major matrices to a third. */

#include "matmul.hat"

enum { N = 256, ROWS = 4, COLUMNS = 32 };

void matmul(const float *a, const float *b, float *c) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++)
            for (int k = 0; k < N; k++)
                c[i * N + j] += a[i * N + k] * b[k * N + j];
}

void matmul_dummy(const float *a, const float *b, float *c, const float *unused) {
    (void)unused;
    matmul(a, b, c);
}

/* A tile of sums stays close at hand while k runs, and b is read along its rows. */
void matmul_tiled(const float *a, const float *b, float *c) {
    for (int top = 0; top < N; top += ROWS)
        for (int left = 0; left < N; left += COLUMNS) {
            float sums[ROWS][COLUMNS] = {{0}};
            for (int k = 0; k < N; k++)
                for (int i = 0; i < ROWS; i++)
                    for (int j = 0; j < COLUMNS; j++)
                        sums[i][j] += a[(top + i) * N + k] * b[k * N + left + j];
            for (int i = 0; i < ROWS; i++)
                for (int j = 0; j < COLUMNS; j++)
                    c[(top + i) * N + left + j] += sums[i][j];
        }
}
