// cuBLAS, whose matrices lie column by column.
#include "simulator.hpp"

#include <cublas_v2.h>

cublasStatus_t cublasCreate(cublasHandle_t *handle) { return *handle = cublasHandle_t(&require), CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t mode) {
    REQUIRE(mode == CUBLAS_PEDANTIC_MATH);
    return CUBLAS_STATUS_SUCCESS;
}

namespace {

struct Matrices {
    const float *first;
    long long row_step, column_step, batch_step;

    // Of so many rows and columns, after the operation.
    Matrices(const float *first, cublasOperation_t op, int rows, int columns, int leading, long long step, int batch)
        : first(first), row_step(op == CUBLAS_OP_N ? 1 : leading), column_step(op == CUBLAS_OP_N ? leading : 1), batch_step(step) {
        REQUIRE(leading >= (op == CUBLAS_OP_N ? rows : columns) && step >= 0);
        REQUIRE(is_on_device(first, sizeof(float) * (&at(batch - 1, rows - 1, columns - 1) - first + 1)));
    }

    const float &at(int matrix, int row, int column) const { return first[matrix * batch_step + row * row_step + column * column_step]; }
};

} // namespace

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n,
        int k, const float *alpha, const float *A, int lda, long long stride_a, const float *B, int ldb,
        long long stride_b, const float *beta, float *C, int ldc, long long stride_c, int batch) {
    const Matrices a(A, op_a, m, k, lda, stride_a, batch), b(B, op_b, k, n, ldb, stride_b, batch),
            c(C, CUBLAS_OP_N, m, n, ldc, stride_c, batch);
    REQUIRE(C != A && C != B);
    for (int matrix = 0; matrix < batch; ++matrix)
        for (int column = 0; column < n; ++column)
            for (int row = 0; row < m; ++row) {
                double sum = 0;
                for (int step = 0; step < k; ++step) sum += double(a.at(matrix, row, step)) * b.at(matrix, step, column);
                blend(const_cast<float &>(c.at(matrix, row, column)), sum, alpha, beta);
            }
    return CUBLAS_STATUS_SUCCESS;
}
