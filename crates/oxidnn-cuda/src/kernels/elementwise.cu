// Changing, converting and reducing elements.

struct Step {
    int kind, function, operands[2];
    float alpha, beta;
};

struct MapJob {
    Walk walk;
    int adds, step_count;
    Step steps[STEPS];
};

// Takes each element of buffer 1 through the steps.
KERNEL(map, MapJob) {
    if (thread_number() >= job.walk.count) return;
    const Index index = locate(job.walk, thread_number());
    const auto element = [&](int number) -> float & {
        return buffer<float>(buffers, number)[offset(job.walk, number, index)];
    };
    float x = element(1);
    for (int position = 0; position < job.step_count; ++position) {
        const Step &step = job.steps[position];
        const auto operand = [&](int which) { return element(step.operands[which]); };
        switch (step.kind) {
        case StepKind::Unary: x = unary(step.function, step.alpha, step.beta, x); break;
        case StepKind::Binary: x = binary(step.function, x, operand(0)); break;
        case StepKind::GradientAtArgument:
        case StepKind::GradientAtResult: {
            const bool is_result = step.kind == StepKind::GradientAtResult;
            const float y = is_result ? x : unary(step.function, step.alpha, step.beta, x);
            x = unary_gradient(step.function, step.alpha, step.beta, x, y, operand(0));
            break;
        }
        case StepKind::GradientOfLeft:
        case StepKind::GradientOfRight:
            x = binary_gradient(step.function, step.kind == StepKind::GradientOfLeft, operand(0), operand(1), x);
            break;
        default: x = operand(0) >= operand(1) ? x : 0;
        }
    }
    element(0) = job.adds ? element(0) + x : x;
}

__device__ inline float from_half(unsigned bits) {
    const unsigned sign = (bits & 0x8000) << 16, rest = bits & 0x7fff;
    if (rest >= 0x7c00) return __uint_as_float(sign | 0x7f800000 | rest << 13);
    // The product moves the exponent, and is exact for subnormal values too.
    return __uint_as_float(sign | rest << 13) * 0x1p112f;
}

__device__ inline unsigned to_half(float x) {
    const unsigned sign = __float_as_uint(x) >> 16 & 0x8000, bits = __float_as_uint(fabsf(x));
    if (is_nan(x)) return sign | 0x7e00;
    if (fabsf(x) >= 65520) return sign | 0x7c00;
    if (fabsf(x) < 0x1p-14f) return sign | unsigned(rintf(fabsf(x) * 0x1p24f));
    return sign | (bits - (112u << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
}

__device__ inline unsigned to_bfloat(float x) {
    const unsigned bits = __float_as_uint(x);
    return is_nan(x) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// An element of any type.
struct Number {
    bool is_real;
    double real;
    long long whole;
};

__device__ inline Number load(int type, const Buffers &buffers, int at) {
    switch (type) {
    case Type::F32: return {true, buffer<float>(buffers, 1)[at], 0};
    case Type::F64: return {true, buffer<double>(buffers, 1)[at], 0};
    case Type::F16: return {true, from_half(buffer<unsigned short>(buffers, 1)[at]), 0};
    case Type::Bf16: return {true, __uint_as_float(unsigned(buffer<unsigned short>(buffers, 1)[at]) << 16), 0};
    case Type::I64: return {false, 0, buffer<long long>(buffers, 1)[at]};
    case Type::I32: return {false, 0, buffer<int>(buffers, 1)[at]};
    case Type::I8: return {false, 0, buffer<signed char>(buffers, 1)[at]};
    default: return {false, 0, buffer<unsigned char>(buffers, 1)[at]};
    }
}

// Floats round toward zero and saturate, and integers keep their low bits.
template <class Integer>
__device__ inline void store_integer(Integer &place, const Number &x, long long low, long long high, bool adds) {
    const long long whole = !x.is_real ? x.whole
            : x.real != x.real         ? 0
            : x.real <= double(low)    ? low
            : x.real >= double(high)   ? high
                                       : (long long)x.real;
    place = Integer((unsigned long long)whole + (adds ? (unsigned long long)place : 0));
}

template <class Real> __device__ inline void store_real(Real &place, const Number &x, bool adds) {
    const Real value = x.is_real ? Real(x.real) : Real(x.whole);
    place = adds ? place + value : value;
}

struct ConvertJob {
    Walk walk;
    int from, to, adds;
};

KERNEL(convert, ConvertJob) {
    if (thread_number() >= job.walk.count) return;
    const Index index = locate(job.walk, thread_number());
    const Number x = load(job.from, buffers, offset(job.walk, 1, index));
    const int at = offset(job.walk, 0, index);
    constexpr long long MOST = 0x7fffffffffffffff;
    switch (job.to) {
    case Type::F32: store_real(buffer<float>(buffers, 0)[at], x, job.adds); break;
    case Type::F64: store_real(buffer<double>(buffers, 0)[at], x, job.adds); break;
    case Type::F16: buffer<unsigned short>(buffers, 0)[at] = to_half(float(x.real)); break;
    case Type::Bf16: buffer<unsigned short>(buffers, 0)[at] = to_bfloat(float(x.real)); break;
    case Type::I64: store_integer(buffer<long long>(buffers, 0)[at], x, -MOST - 1, MOST, job.adds); break;
    case Type::I32: store_integer(buffer<int>(buffers, 0)[at], x, -0x80000000ll, 0x7fffffff, job.adds); break;
    case Type::I8: store_integer(buffer<signed char>(buffers, 0)[at], x, -128, 127, job.adds); break;
    case Type::U8: store_integer(buffer<unsigned char>(buffers, 0)[at], x, 0, 255, job.adds); break;
    default: buffer<unsigned char>(buffers, 0)[at] = x.is_real ? x.real != 0 : x.whole != 0;
    }
}

struct ReduceJob {
    // The results, and the elements of one.
    Walk kept, along;
    // Each result is made in so many parts, which take turns on its elements.
    unsigned parts;
    int parts_are_neighbours, operation;
    float neutral;
};

// Writes [parts, results], in a fixed order of operations.
KERNEL(reduce, ReduceJob) {
    const unsigned thread = thread_number(), results = job.kept.count;
    if (thread >= results * job.parts) return;
    // Neighbouring threads should read neighbouring elements.
    const unsigned part = job.parts_are_neighbours ? thread % job.parts : thread / results;
    const unsigned result = job.parts_are_neighbours ? thread / job.parts : thread % results;
    const Index index = locate(job.kept, result);
    const float *first = buffer<float>(buffers, 1) + offset(job.kept, 1, index);
    float total = job.neutral;
    for (unsigned number = part; number < job.along.count; number += job.parts)
        total = binary(job.operation, total, first[offset(job.along, 0, locate(job.along, number))]);
    buffer<float>(buffers, 0)[part * results + offset(job.kept, 0, index)] = total;
}
