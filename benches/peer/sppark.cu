// sppark's G1 MSM and NTT as a shared library, for `kernels --peer`. Each call takes inputs that lie on the
// first card, copies them, times sppark alone on the copy, and returns the seconds, or -1 after an error.
#include <ff/bls12-381.hpp>

#include <ec/jacobian_t.hpp>
#include <ec/xyzz_t.hpp>

// sppark's headers expect these four names.
using point_t = jacobian_t<fp_t>;
using bucket_t = xyzz_t<fp_t>;
using affine_t = bucket_t::affine_t;
using scalar_t = fr_t;

#include <msm/pippenger.cuh>
#include <ntt/ntt.cuh>

#ifndef __CUDA_ARCH__
#include <chrono>

namespace {

template <class T> gpu_ptr_t<T> copy_of(const T* source, size_t count) {
    T* copy;
    CUDA_OK(cudaMalloc(&copy, count * sizeof(T)));
    CUDA_OK(cudaMemcpy(copy, source, count * sizeof(T), cudaMemcpyDeviceToDevice));
    return gpu_ptr_t<T>(copy);
}

template <class Work> double seconds_of(Work work) {
    CUDA_OK(cudaDeviceSynchronize());
    const auto start = std::chrono::steady_clock::now();
    work();
    CUDA_OK(cudaDeviceSynchronize());
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double failed(const char* why) { return fprintf(stderr, "sppark: %s\n", why), -1; }

} // namespace

extern "C" double peer_msm(const affine_t* points, const fr_t* scalars, size_t count, point_t* sum) try {
    msm_t<bucket_t, point_t, affine_t, fr_t> msm(nullptr, count, sizeof(affine_t), 0);
    const gpu_ptr_t<affine_t> own_points = copy_of(points, count);
    const gpu_ptr_t<fr_t> own_scalars = copy_of(scalars, count);
    int code = 0;
    const double seconds = seconds_of([&] { code = msm.invoke(*sum, own_points, count, own_scalars).code; });
    return code ? failed("the MSM failed") : seconds;
} catch (const std::exception& error) {
    return failed(error.what());
}

// A forward transform to bit-reversed order, of which one value is returned.
extern "C" double peer_ntt(const fr_t* values, uint32_t log_size, size_t place, fr_t* value) try {
    const gpu_t& gpu = select_gpu(0);
    const gpu_ptr_t<fr_t> own = copy_of(values, size_t(1) << log_size);
    const double seconds = seconds_of([&] {
        NTT::Base_dev_ptr(gpu, own, log_size, NTT::InputOutputOrder::NR, NTT::Direction::forward, NTT::Type::standard);
    });
    CUDA_OK(cudaMemcpy(value, &own[place], sizeof(fr_t), cudaMemcpyDeviceToHost));
    return seconds;
} catch (const std::exception& error) {
    return failed(error.what());
}
#endif
