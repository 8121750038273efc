// Products, convolutions and pooling on aclnn.

class ProductPlan : public AclnnPlan {
    static constexpr size_t most_batch_axes = 4;

    void plan_matmul(const Product &product) {
        const Operation &operation = product.operation;
        if (operation.alpha != 1) decline("aclnnMatmul has no factor, and aclnnAddmm needs an addend");
        if (product.batch.size() > most_batch_axes) decline("aclnnMatmul takes up to 6 axes");
        Shape a, b, result;
        for (const BatchAxis &axis : product.batch) {
            a.push_back(axis.in_a ? axis.size : 1);
            b.push_back(axis.in_b ? axis.size : 1);
            result.push_back(axis.size);
        }
        a.insert(a.end(), {product.m, product.k});
        b.insert(b.end(), {product.k, product.n});
        result.insert(result.end(), {product.m, product.n});
        const Handle left = tensor(&Operands::first, a, acl_format_nd, operation.flip_a);
        const Handle right = tensor(&Operands::second, b, acl_format_nd, operation.flip_b);
        const Handle out = tensor(&Operands::result, result, acl_format_nd);
        plan(operators.plan_matmul, operators.matmul, left, right, out, keep_dtype);
    }

    void plan_addmm(const Product &product) {
        const Operation &operation = product.operation;
        const bool is_row = product.addend[0] == 1;
        const Handle addend =
            tensor(&Operands::third, is_row ? Shape{product.addend[1]} : product.addend, acl_format_nd);
        const Handle left = tensor(&Operands::first, {product.m, product.k}, acl_format_nd, operation.flip_a);
        const Handle right = tensor(&Operands::second, {product.k, product.n}, acl_format_nd, operation.flip_b);
        const Handle out = tensor(&Operands::result, {product.m, product.n}, acl_format_nd);
        plan(operators.plan_addmm, operators.addmm, addend, left, right, scalar(operation.beta),
             scalar(operation.alpha), out, keep_dtype);
    }

public:
    ProductPlan(Libraries &libraries, const Product &product, uintptr_t)
        : AclnnPlan(libraries.aclnn(), product.operation.element) {
        if (product.addend.empty()) {
            plan_matmul(product);
        } else {
            plan_addmm(product);
        }
    }
};

class ConvolutionPlan : public AclnnPlan {
    static Shape padding(const Windows &windows) {
        const Shape before = windows.list(&Axis::before);
        const Shape after = windows.list(&Axis::after);
        bool is_symmetric = true;
        for (size_t at = 0; at < before.size(); ++at) is_symmetric &= windows.is_symmetric(at);
        if (is_symmetric) return before;
        if (windows.operation.kind == Kind::ConvTranspose || before.size() != 2) {
            decline("aclnnConvolution takes uneven padding only in a forward convolution of one or two axes");
        }
        return {before[0], after[0], before[1], after[1]};
    }

    // How far a transposed convolution's result goes past what its windows and its padding give.
    static Shape output_padding(const Windows &windows) {
        Shape extra(windows.operation.axes.size(), 0);
        if (windows.operation.kind != Kind::ConvTranspose) return extra;
        for (size_t at = 0; at < extra.size(); ++at) {
            const Axis &axis = windows.operation.axes[at];
            extra[at] = windows.output[at + 2] -
                ((windows.input[at + 2] - 1) * axis.stride + axis.reach() - 2 * axis.before);
        }
        return extra;
    }

public:
    ConvolutionPlan(Libraries &libraries, const Windows &windows)
        : AclnnPlan(libraries.aclnn(), windows.operation.element) {
        const int format = windows.operation.axes.size() == 2 ? acl_format_nchw : acl_format_ncdhw;
        const Handle input = tensor(&Operands::first, windows.input, format);
        const Handle weights = tensor(&Operands::second, windows.weights, format);
        const Handle bias =
            windows.has_bias ? tensor(&Operands::third, {windows.output[1]}, acl_format_nd) : no_tensor();
        const Handle output = tensor(&Operands::result, windows.output, format);
        const bool transposed = windows.operation.kind == Kind::ConvTranspose;
        plan(operators.plan_convolution, operators.convolution, input, weights, bias, list(windows.list(&Axis::stride)),
             list(padding(windows)), list(windows.list(&Axis::dilation)), transposed, list(output_padding(windows)),
             windows.operation.groups, output, keep_dtype);
    }
};

class PoolingPlan : public AclnnPlan {
public:
    PoolingPlan(Libraries &libraries, const Windows &windows)
        : AclnnPlan(libraries.aclnn(), windows.operation.element) {
        const Operation &operation = windows.operation;
        if (operation.axes.size() != 2) decline("aclnn is asked to pool over one or two axes only");
        bool rounds_up = false;
        for (size_t at = 0; at < operation.axes.size(); ++at) {
            const Axis &axis = operation.axes[at];
            if (axis.reach() != axis.size) decline("aclnn does not pool with dilation");
            rounds_up |= windows.overhang(at) > axis.after;
        }
        const Shape before = windows.list(&Axis::before);
        const Shape after = windows.list(&Axis::after);
        const Handle input = tensor(&Operands::first, windows.input, acl_format_nchw);
        const Handle output = tensor(&Operands::result, windows.output, acl_format_nchw);
        const Handle sizes = list(windows.list(&Axis::size));
        const Handle strides = list(windows.list(&Axis::stride));
        if (operation.kind == Kind::MaxPool) {
            constexpr int64_t explicit_padding = 0;
            plan(operators.plan_max_pool, operators.max_pool, input, sizes, strides, explicit_padding,
                 list({before[0], before[1], after[0], after[1]}), list({1, 1}), int64_t{rounds_up}, output);
            return;
        }
        if (before != after) decline("aclnnAvgPool2d pads both sides of an axis alike");
        constexpr int64_t usual_divisor = 0;
        plan(operators.plan_average_pool, operators.average_pool, input, sizes, strides, list(before), rounds_up,
             operation.counts_padding, usual_divisor, keep_dtype, output);
    }
};
