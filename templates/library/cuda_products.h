// Products on cuBLASLt.

constexpr size_t most_product_scratch = size_t{32} << 20;

template <class T>
void set(const Function<Handle, int, const void *, size_t> &setter, Handle on, int attribute, T value) {
    setter(on, attribute, &value, sizeof value);
}

// cuBLASLt is column-major, so it sees each of our matrices transposed. It gets b first, and computes (a * b)^T.
class ProductPlan : public Plan {
    // Bytes from one position of a batch axis to the next.
    struct Step {
        int64_t size, a, b, result;
    };

    CublasLt &blas;
    const Product product;
    const int64_t element_bytes = bytes_of(product.operation.element);
    Owned description{blas.destroy_product};
    Owned a{blas.destroy_layout}, b{blas.destroy_layout}, result{blas.destroy_layout};
    // One call covers the longest batch axis. These are the others.
    std::vector<Step> loops;
    bool has_bias = false;
    std::optional<Spread> spread;
    std::optional<Staged> staged_addend, staged_result;
    size_t workspace_start = 0;
    MatmulChoice choice{};

    Step split_batch() {
        Step next{1, product.m * product.k * element_bytes, product.k * product.n * element_bytes,
                  product.m * product.n * element_bytes};
        Step longest = next;
        for (auto axis = product.batch.rbegin(); axis != product.batch.rend(); ++axis) {
            Step step{axis->size, axis->in_a ? next.a : 0, axis->in_b ? next.b : 0, next.result};
            if (axis->in_a) next.a *= axis->size;
            if (axis->in_b) next.b *= axis->size;
            next.result *= axis->size;
            if (step.size > longest.size) std::swap(step, longest);
            if (step.size > 1) loops.push_back(step);
        }
        return longest;
    }

    void lay_out(Owned &layout, Element element, int64_t rows, int64_t columns, bool flipped,
        int64_t batch, int64_t step) {
        const int type = element == Element::F32 ? CUDA_R_32F : element == Element::F16 ? CUDA_R_16F : CUDA_R_16BF;
        if (flipped) std::swap(rows, columns);
        blas.create_layout(&layout.handle, type, narrow(columns), narrow(rows), columns);
        set<int32_t>(blas.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, narrow(batch));
        set<int64_t>(blas.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, step / element_bytes);
    }

    // Where rows are not aligned, cuBLASLt may round a 16-bit product before it adds to it.
    bool rounds_once(uintptr_t alignment) const {
        const int64_t row_of_a = product.operation.flip_a ? product.m : product.k;
        const int64_t row_bytes = (row_of_a | product.k | product.n) * element_bytes;
        return product.operation.element == Element::F32 || (row_bytes | alignment) % full_alignment == 0;
    }

    // Gives the type in which cuBLASLt adds and writes the result.
    Element plan_addend(Libraries &libraries, uintptr_t alignment) {
        const Shape &addend = product.addend;
        const Element own = product.operation.element;
        if (addend.empty()) return own;
        const Element element = rounds_once(alignment) ? own : Element::F32;
        const Shape flat{1, count(addend), 1, 1};
        const Shape rows{product.m, product.n, 1, 1};
        if (element != own) {
            staged_addend.emplace(libraries.dnn(), scratch_bytes, own, element, flat, flat);
            staged_result.emplace(libraries.dnn(), scratch_bytes, own, element, rows, rows);
        }
        if (addend == Shape{1, product.n} && product.operation.beta == 1 && element == own) {
            has_bias = true;
            set<uint32_t>(blas.set_product, description, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
        } else if (addend != Shape{product.m, product.n}) {
            // cuDNN broadcasts along every axis but the second.
            const bool is_column = addend[0] > 1;
            spread.emplace(libraries.dnn(), element, flat, is_column ? Shape{1, product.m, product.n, 1} : rows);
        }
        return element;
    }

    void choose(uintptr_t alignment) {
        for (const Step &loop : loops) {
            while ((loop.a | loop.b | loop.result) % alignment != 0) alignment /= 2;
        }
        Owned preference{blas.destroy_preference};
        blas.create_preference(&preference.handle);
        set<uint64_t>(blas.set_preference, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, most_product_scratch);
        // The other schemes add partial sums in the result's type.
        set<uint32_t>(blas.set_preference, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                      CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
        for (int matrix = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
             matrix <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES; ++matrix) {
            set<uint32_t>(blas.set_preference, preference, matrix, alignment);
        }
        int found = 0;
        blas.choose(blas.context, description, b, a, result, result, preference, 1, &choice, &found);
        if (found == 0) decline("cuBLASLt has no algorithm for these shapes");
        workspace_start = scratch_bytes;
        scratch_bytes += choice.workspace_bytes;
    }

    void multiply(size_t depth, void *stream, Operands at, char *scratch) {
        if (depth == loops.size()) {
            const bool adds = !product.addend.empty() && !has_bias;
            const void *addend = adds && !spread ? at.third : at.result;
            blas.multiply(blas.context, description, &product.operation.alpha, at.second, b, at.first, a,
                          adds ? &product.operation.beta : &zero, addend, result, at.result, result, choice.algorithm,
                          scratch + workspace_start, choice.workspace_bytes, stream);
            return;
        }
        for (int64_t position = 0; position < loops[depth].size; ++position) {
            multiply(depth + 1, stream, at, scratch);
            at.first += loops[depth].a;
            at.second += loops[depth].b;
            at.result += loops[depth].result;
        }
    }

public:
    ProductPlan(Libraries &libraries, const Product &problem, uintptr_t alignment)
        : blas(libraries.blas()), product(problem) {
        const Operation &operation = product.operation;
        // This compute type rules out TF32.
        blas.create_product(&description.handle, CUBLAS_COMPUTE_32F, CUDA_R_32F);
        set<int32_t>(blas.set_product, description, CUBLASLT_MATMUL_DESC_TRANSA,
            operation.flip_b ? CUBLAS_OP_T : CUBLAS_OP_N);
        set<int32_t>(blas.set_product, description, CUBLASLT_MATMUL_DESC_TRANSB,
            operation.flip_a ? CUBLAS_OP_T : CUBLAS_OP_N);
        const Step batch = split_batch();
        lay_out(a, operation.element, product.m, product.k, operation.flip_a, batch.size, batch.a);
        lay_out(b, operation.element, product.k, product.n, operation.flip_b, batch.size, batch.b);
        const Element summed = plan_addend(libraries, alignment);
        lay_out(result, summed, product.m, product.n, false, batch.size, batch.result);
        choose(alignment);
    }

    void enqueue(void *stream, const Operands &operands, char *scratch) override {
        if (has_bias) {
            set<const void *>(blas.set_product, description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.third);
        }
        Operands at = operands;
        if (staged_result) {
            at.third = staged_addend->fill(stream, operands.third, scratch);
            at.result = staged_result->within(scratch);
        }
        if (spread) spread->enqueue(stream, at.third, at.result);
        multiply(0, stream, at, scratch);
        if (staged_result) staged_result->drain(scratch, operands.result);
    }
};
