// The callback: it keeps the plans, and each stream's scratch memory.

// A result without elements, or a sum of no terms.
class ZerosPlan : public Plan {
    size_t bytes;

public:
    explicit ZerosPlan(size_t bytes) : bytes(bytes) {}
    void enqueue(void *stream, const Operands &operands, char *) override {
        if (bytes > 0) clear(operands.result, bytes, stream);
    }
};

class Scratch {
    // The last is the largest. The others stay, since enqueued work and captured graphs may still use them.
    std::vector<void *> blocks;
    size_t bytes = 0;

public:
    Scratch() = default;
    Scratch(const Scratch &) = delete;
    ~Scratch() {
        for (void *block : blocks) release(block);
    }

    char *at_least(size_t wanted) {
        if (wanted > bytes) {
            // Doubling keeps all the blocks together under twice the last.
            const size_t grown = std::max(wanted, 2 * bytes);
            blocks.push_back(allocate(grown));
            bytes = grown;
        }
        return blocks.empty() ? nullptr : static_cast<char *>(blocks.back());
    }
};

class Server {
    // A model whose sizes keep changing would otherwise gather plans without end.
    static constexpr size_t most_plans = 4096;

    std::mutex lock;
    Libraries libraries;
    std::map<const void *, Scratch> scratch_by_stream;
    // By the operation, the alignment of the operands, and their shapes.
    std::map<Shape, std::unique_ptr<Plan>> plans;

    std::unique_ptr<Plan> make_plan(const Operation &operation, const std::vector<Shape> &shapes, uintptr_t alignment) {
        if (operation.kind == Kind::Unsupported) decline(operation.obstacle);
        const size_t result_bytes = count(shapes.back()) * bytes_of(operation.element);
        if (result_bytes == 0) return std::make_unique<ZerosPlan>(0);
        if (count(shapes[0]) == 0) {
            if (shapes.size() != 3) decline("the input is empty, and the result is not");
            return std::make_unique<ZerosPlan>(result_bytes);
        }
        if (operation.kind == Kind::Product) {
            return std::make_unique<ProductPlan>(libraries, product_of(operation, shapes), alignment);
        }
        const Windows windows = windows_of(operation, shapes);
        if (windows.weights.empty()) return std::make_unique<PoolingPlan>(libraries, windows);
        return std::make_unique<ConvolutionPlan>(libraries, windows);
    }

    Plan &plan_for(const Sized &sized, uintptr_t alignment) {
        const int operation = calls[sized.call].operation;
        Shape key{operation, static_cast<int64_t>(alignment)};
        for (const Shape &shape : sized.shapes) {
            key.push_back(shape.size());
            key.insert(key.end(), shape.begin(), shape.end());
        }
        if (const auto known = plans.find(key); known != plans.end()) return *known->second;
        if (plans.size() == most_plans) plans.clear();
        std::unique_ptr<Plan> plan = make_plan(operation_of(operation), sized.shapes, alignment);
        return *(plans[key] = std::move(plan));
    }

public:
    void prepare(void *stream, const Sized &sized) {
        const std::lock_guard<std::mutex> guard(lock);
        scratch_by_stream[identity_of(stream)].at_least(plan_for(sized, full_alignment).scratch_bytes);
    }

    void enqueue(void *stream, const {{ prefix }}_call &call) {
        Sized sized{call.index, {}};
        uintptr_t alignment = full_alignment;
        const auto take = [&](const {{ prefix }}_tensor &tensor) {
            sized.shapes.emplace_back(tensor.shape, tensor.shape + tensor.rank);
            while (reinterpret_cast<uintptr_t>(tensor.data) % alignment != 0) alignment /= 2;
            return static_cast<char *>(tensor.data);
        };
        Operands operands{};
        if (call.input_count > 0) operands.first = take(call.inputs[0]);
        if (call.input_count > 1) operands.second = take(call.inputs[1]);
        if (call.input_count > 2) operands.third = take(call.inputs[2]);
        if (call.output_count > 0) operands.result = take(call.outputs[0]);

        // A plan is rebound for each call, so threads take turns. Their streams still run side by side.
        const std::lock_guard<std::mutex> guard(lock);
        Plan &plan = plan_for(sized, alignment);
        plan.enqueue(stream, operands, scratch_by_stream[identity_of(stream)].at_least(plan.scratch_bytes));
    }
};

thread_local char message[1024];
constexpr int no_call = -1;

int report(int call, int status, const char *why) {
    if (call == no_call) {
        snprintf(message, sizeof message, "%s", why);
    } else {
        snprintf(message, sizeof message, "node `%s` (%s): %s", calls[call].node, calls[call].op, why);
    }
    return status;
}

// Turns what `work` throws into a status and a message.
template <class Work> int guarded(int call, Work work) {
    try {
        work();
        return {{ upper }}_OK;
    } catch (const Stop &stop) {
        return report(call, stop.status, stop.why.c_str());
    } catch (const std::exception &error) {
        return report(call, {{ upper }}_LIBRARY_FAILED, error.what());
    }
}

int serve(void *context, void *stream, const {{ prefix }}_call *call) {
    if (call->index < 0 || call->index >= call_count || strcmp(call->node, calls[call->index].node) != 0) {
        return report(no_call, {{ upper }}_BAD_ARGUMENT, "the call is another model's; each has a vendor.h of its own");
    }
    return guarded(call->index, [&] { static_cast<Server *>(context)->enqueue(stream, *call); });
}

Server &server_of(const {{ prefix }}_library *library) {
    if (!library || library->run != serve) {
        throw Stop{ {{- upper }}_BAD_ARGUMENT, "`library` is not one that {{ prefix }}_vendor_open has filled in"};
    }
    return *static_cast<Server *>(library->context);
}
