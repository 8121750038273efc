// What a call asks for, in terms that no library owns.

using Shape = std::vector<int64_t>;

// Ends a call. It is caught before control returns to the caller.
struct Stop {
    int status;
    std::string why;
};

[[noreturn]] void decline(const std::string &why) { throw Stop{ {{- upper }}_VENDOR_DECLINED, why}; }

enum class Kind { Unsupported, Product, Conv, ConvTranspose, MaxPool, AveragePool };
enum class Element { F32, F16, BF16 };
// ONNX's SAME padding follows from the input's size, which may be known only at the launch.
enum class Padding { Fixed, SameUpper, SameLower };

// How a window moves along one spatial axis.
struct Axis {
    int64_t size, stride, dilation, before, after;
    int64_t reach() const { return (size - 1) * dilation + 1; }
};

// An operator with its attributes. Calls that share one share their plans.
struct Operation {
    Kind kind = Kind::Unsupported;
    Element element = Element::F32;
    const char *obstacle = "";
    // Products: alpha * a * b + beta * addend, where a flipped matrix is stored transposed.
    bool flip_a = false, flip_b = false;
    float alpha = 1, beta = 1;
    // Windows.
    int64_t groups = 1;
    bool counts_padding = false;
    Padding padding = Padding::Fixed;
    std::vector<Axis> axes;
};

int64_t bytes_of(Element element) { return element == Element::F32 ? 4 : 2; }

int64_t count(const Shape &shape) {
    int64_t elements = 1;
    for (const int64_t size : shape) elements *= size;
    return elements;
}

Shape dense_strides(const Shape &shape) {
    Shape strides(shape.size(), 1);
    for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
    return strides;
}

// Counts from the last axis, which is 1. Axes that a shape lacks have the size 1, as in broadcasting.
int64_t size_from_end(const Shape &shape, size_t back) { return back <= shape.size() ? shape[shape.size() - back] : 1; }

// An axis along which products repeat. An operand that lacks it is broadcast.
struct BatchAxis {
    int64_t size;
    bool in_a, in_b;
};

// [m, k] times [k, n], for each position in `batch`.
struct Product {
    Operation operation;
    int64_t m, k, n;
    std::vector<BatchAxis> batch;
    // Empty, or two sizes that are each 1 or the result's.
    Shape addend;
};

// `shapes` are those of the operands, and then that of the result.
Product product_of(const Operation &operation, const std::vector<Shape> &shapes) {
    const Shape &a = shapes[0];
    Shape b = shapes[1];
    if (b.size() == 1) b.push_back(1);
    Product product{operation, 0, 0, 0, {}, {}};
    product.m = size_from_end(a, operation.flip_a ? 1 : 2);
    product.k = size_from_end(a, operation.flip_a ? 2 : 1);
    product.n = size_from_end(b, operation.flip_b ? 2 : 1);
    if (shapes.size() == 4 && operation.beta != 0) {
        product.addend = {size_from_end(shapes[2], 2), size_from_end(shapes[2], 1)};
    }

    // Neighbouring axes that broadcast alike are one axis.
    std::vector<BatchAxis> &batch = product.batch;
    for (size_t back = std::max(a.size(), b.size()); back > 2; --back) {
        const int64_t in_a = size_from_end(a, back);
        const int64_t in_b = size_from_end(b, back);
        const BatchAxis axis{std::max(in_a, in_b), in_a > 1, in_b > 1};
        if (axis.size == 1) continue;
        if (!batch.empty() && batch.back().in_a == axis.in_a && batch.back().in_b == axis.in_b) {
            batch.back().size *= axis.size;
        } else {
            batch.push_back(axis);
        }
    }
    // [8, 100, 64] times [64, 32] is one product of 800 rows.
    if (!batch.empty() && !batch.back().in_b) {
        product.m *= batch.back().size;
        batch.pop_back();
    }
    return product;
}

// A convolution or a pooling, over two or three spatial axes, with its padding settled.
struct Windows {
    Operation operation;
    Shape input, weights, output;
    bool has_bias;

    // Whether a spatial axis would have as many windows if both its sides had the padding of the first.
    // A transposed convolution slides its windows over the result.
    bool is_symmetric(size_t at) const {
        const bool transposed = operation.kind == Kind::ConvTranspose;
        const Axis &axis = operation.axes[at];
        const int64_t room = (transposed ? output : input)[at + 2] + 2 * axis.before - axis.reach();
        return room >= 0 && room / axis.stride + 1 == (transposed ? input : output)[at + 2];
    }

    // How far the last window reaches past the end of the input. It is negative if it stops short.
    int64_t overhang(size_t at) const {
        const Axis &axis = operation.axes[at];
        return (output[at + 2] - 1) * axis.stride + axis.reach() - axis.before - input[at + 2];
    }

    Shape list(int64_t Axis::*field) const {
        Shape values;
        for (const Axis &axis : operation.axes) values.push_back(axis.*field);
        return values;
    }
};

Windows windows_of(const Operation &operation, const std::vector<Shape> &shapes) {
    const bool has_weights = shapes.size() > 2;
    Windows windows{operation, shapes[0], has_weights ? shapes[1] : Shape{}, shapes.back(), shapes.size() == 4};
    std::vector<Axis> &axes = windows.operation.axes;
    for (size_t at = 0; at < axes.size(); ++at) {
        if (operation.padding != Padding::Fixed) {
            const int64_t total = std::max<int64_t>(windows.overhang(at), 0);
            axes[at].before = operation.padding == Padding::SameUpper ? total / 2 : total - total / 2;
            axes[at].after = total - axes[at].before;
        }
        if (operation.counts_padding && windows.overhang(at) > axes[at].after) {
            decline("a window reaches past the padding, and runtimes disagree on its divisor");
        }
    }
    // A line is a plane with one row.
    if (axes.size() == 1) {
        axes.insert(axes.begin(), Axis{1, 1, 1, 0, 0});
        windows.input.insert(windows.input.begin() + 2, 1);
        windows.output.insert(windows.output.begin() + 2, 1);
        if (has_weights) windows.weights.insert(windows.weights.begin() + 2, 1);
    }
    return windows;
}

// The device memory of one call. `second` is the other matrix or the weights, and `third` the addend or the bias.
struct Operands {
    char *first, *second, *third, *result;
};

// A call at known shapes, with its descriptors made and its algorithm chosen.
struct Plan {
    size_t scratch_bytes = 0;
    virtual void enqueue(void *stream, const Operands &operands, char *scratch) = 0;
    virtual ~Plan() = default;
};
