// Functions of a library that is opened at run time.

// The first failure to give something back. Destructors cannot report it, so closing does.
thread_local const char *failed_release = nullptr;

class SharedLibrary {
    void *handle = nullptr;
    std::string name;

public:
    // Takes the first of `names` that opens: as the loader finds it, or else under the folder in the variable `home`.
    // It stays loaded, since such libraries register code with the device's runtime.
    SharedLibrary(std::initializer_list<const char *> names, int scope, const char *home, const char *advice) {
        const char *root = getenv(home);
        std::string cause;
        for (const char *candidate : names) {
            name = candidate;
            handle = dlopen(candidate, RTLD_LAZY | scope);
            if (!handle && cause.empty()) cause = dlerror();
            if (!handle && root) handle = dlopen((root + ("/lib64/" + name)).c_str(), RTLD_LAZY | scope);
            if (handle) return;
        }
        decline(cause + "; " + advice);
    }
    virtual ~SharedLibrary() = default;

    void *find(const char *symbol) const {
        void *address = dlsym(handle, symbol);
        if (!address) decline(name + " lacks " + symbol + "; install a later version");
        return address;
    }

    // Throws the Stop that a function's status stands for.
    [[noreturn]] virtual void fail(const char *function, int status) const = 0;
};

// A function that returns a status, which is 0 on success.
template <class... Parameters> struct Function {
    const SharedLibrary *library;
    const char *name;
    int (*unchecked)(Parameters...);

    Function(const SharedLibrary *library, const char *name)
        : library(library), name(name), unchecked(reinterpret_cast<int (*)(Parameters...)>(library->find(name))) {}

    void operator()(Parameters... arguments) const {
        if (const int status = unchecked(arguments...)) library->fail(name, status);
    }
};

using Handle = void *;

// A library's object, which is given back with its owner.
class Owned {
    const Function<Handle> &destroy;

public:
    Handle handle = nullptr;

    explicit Owned(const Function<Handle> &destroy) : destroy(destroy) {}
    Owned(const Owned &) = delete;
    ~Owned() { reset(); }
    operator Handle() const { return handle; }

    void reset() {
        if (handle && destroy.unchecked(handle) != 0 && !failed_release) failed_release = destroy.name;
        handle = nullptr;
    }
};
