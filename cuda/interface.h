// Lets a type of src/backend/cuda/kernels/signatures.rs be read as C++. interface.rs appends the assertions.
#include <type_traits>

template <class T> using DevicePtr = T*;
template <class T> using Option = T;
using u8 = uint8_t;
using u16 = uint16_t;
using Pair = uint2;
using Quad = uint4;
#define G F
#define G1 Fp

// The host does not say which pointers are only read.
template <class T> struct Writable {
    using Type = T;
};
template <class T> struct Writable<const T*> {
    using Type = T*;
};

template <class... Given, class... Taken> constexpr bool takes(void (*)(Taken...)) {
    return std::is_same_v<void(Given...), void(typename Writable<Taken>::Type...)>;
}

#define SAME_FIELD(Ours, Hosts, field)                             \
    static_assert(offsetof(Ours, field) == offsetof(Hosts, field) && \
                  std::is_same_v<Writable<decltype(Ours::field)>::Type, decltype(Hosts::field)>)
