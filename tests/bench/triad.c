/* The peer of `cvs-fabric -d mb`: a plain OpenMP triad over arrays of 256 MiB. Prints its best pass in MB/s. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORDS = (256 << 20) / sizeof(double), PASSES = 16 };

static double best_pass(double *restrict a, double *restrict b, double *restrict c) {
#pragma omp parallel for schedule(static)
    for (long i = 0; i < WORDS; i++) a[i] = 0, b[i] = 1, c[i] = 2;
    double best = 1e9;
    for (int pass = 0; pass < PASSES; pass++) {
        double started = omp_get_wtime();
#pragma omp parallel for schedule(static)
        for (long i = 0; i < WORDS; i++) a[i] = b[i] + 3 * c[i];
        double seconds = omp_get_wtime() - started;
        if (seconds < best) best = seconds;
    }
    return best;
}

int main(void) {
    size_t bytes = WORDS * sizeof(double);
    double *a = aligned_alloc(64, bytes), *b = aligned_alloc(64, bytes), *c = aligned_alloc(64, bytes);
    if (!a || !b || !c) abort();
    double seconds = best_pass(a, b, c);
    if (a[WORDS - 1] != 7) abort();
    printf("%.0f\n", 3.0 * bytes / seconds / 1e6);
    free(a), free(b), free(c);
}
