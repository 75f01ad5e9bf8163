// The functions of one and of two elements, and their derivatives.

constexpr float SQRT_HALF = 0.70710678f, NORMAL_PEAK = 0.39894228f, ERF_PEAK = 1.12837917f;
constexpr float GELU_LINEAR = 1.59576912f, GELU_CUBIC = 0.07135482f;

__device__ inline float clamp(float x, float low, float high) { return lesser(greater(x, low), high); }
__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }
__device__ inline float softplus(float x) { return greater(x, 0) + log1pf(expf(-fabsf(x))); }
__device__ inline float normal_below(float x) { return erfcf(-x * SQRT_HALF) / 2; }
__device__ inline float gelu_tanh_gate(float x) { return sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x)); }

// A closed gate gives 0, also for an infinite x.
__device__ inline float gated(float x, float gate) { return gate == 0 ? 0 : x * gate; }

__device__ inline float gated_slope(float x, float gate, float gate_slope) {
    return is_infinite(x) || gate_slope == 0 ? gate : gate + x * gate_slope;
}

__device__ float unary(int function, float alpha, float beta, float x) {
    switch (function) {
    case Function::Clip:
    case Function::OpenClip: return clamp(x, alpha, beta);
    case Function::LeakyRelu: return x > 0 ? x : alpha * x;
    case Function::Elu: return x > 0 ? alpha * x : beta * expm1f(x);
    case Function::Gelu: return gated(x, normal_below(x));
    case Function::GeluTanh: return gated(x, gelu_tanh_gate(x));
    case Function::Sigmoid: return sigmoid(x);
    case Function::Tanh: return tanhf(x);
    case Function::Softsign: return is_infinite(x) ? copysignf(1, x) : x / (1 + fabsf(x));
    case Function::Softplus: return alpha * x > beta ? x : softplus(alpha * x) / alpha;
    case Function::HardSigmoid: return clamp(alpha * x + beta, 0, 1);
    case Function::HardSwish: return gated(x, clamp(x + 3, 0, 6) / 6);
    case Function::Silu: return gated(x, sigmoid(x));
    case Function::Mish: return gated(x, tanhf(softplus(x)));
    case Function::Linear: return alpha * x + beta;
    case Function::Abs: return fabsf(x);
    case Function::Sqrt: return sqrtf(x);
    case Function::Exp: return expf(x);
    case Function::Log: return logf(x);
    case Function::Erf: return erff(x);
    case Function::Square: return x * x;
    case Function::Reciprocal: return 1 / x;
    default: return rintf(x);
    }
}

// `dy` times the derivative, where the argument is x and the result y. A function that can do with the
// result alone reads nothing of x but its sign.
__device__ float unary_gradient(int function, float alpha, float beta, float x, float y, float dy) {
    switch (function) {
    case Function::Clip: return x >= alpha && x <= beta ? dy : 0;
    case Function::OpenClip: return y > alpha && (y < beta || is_infinite(beta)) ? dy : 0;
    case Function::LeakyRelu: return x > 0 ? dy : alpha * dy;
    case Function::Elu: return dy * (x > 0 ? alpha : y + beta);
    case Function::Gelu: return dy * gated_slope(x, normal_below(x), NORMAL_PEAK * expf(-x * x / 2));
    case Function::GeluTanh: {
        const float gate = gelu_tanh_gate(x), bend = gate * (1 - gate);
        return dy * gated_slope(x, gate, gated(GELU_LINEAR + 3 * GELU_CUBIC * x * x, bend));
    }
    case Function::Sigmoid: return dy * y * (1 - y);
    case Function::Tanh: return dy * (1 - y * y);
    case Function::Softsign: return dy / ((1 + fabsf(x)) * (1 + fabsf(x)));
    case Function::Softplus: return alpha * x > beta ? dy : dy * sigmoid(alpha * x);
    case Function::HardSigmoid: return y > 0 && y < 1 ? alpha * dy : 0;
    case Function::HardSwish: return x <= -3 ? 0 : x >= 3 ? dy : dy * (x / 3 + 0.5f);
    case Function::Silu: return dy * gated_slope(x, sigmoid(x), sigmoid(x) * sigmoid(-x));
    case Function::Mish: {
        const float soft = softplus(x);
        return dy * gated_slope(x, tanhf(soft), sigmoid(x) / (coshf(soft) * coshf(soft)));
    }
    case Function::Linear: return alpha * dy;
    case Function::Abs: return x > 0 ? dy : x < 0 ? -dy : 0;
    case Function::Sqrt: return dy / (2 * y);
    case Function::Exp: return dy * y;
    case Function::Log: return dy / x;
    case Function::Erf: return dy * ERF_PEAK * expf(-x * x);
    case Function::Square: return dy * 2 * x;
    case Function::Reciprocal: return -dy * y * y;
    default: return 0;
    }
}

__device__ inline float binary(int operation, float a, float b) {
    switch (operation) {
    case Operation::Add: return a + b;
    case Operation::Sub: return a - b;
    case Operation::Mul: return a * b;
    case Operation::Div: return a / b;
    case Operation::Max: return greater(a, b);
    case Operation::Min: return lesser(a, b);
    default: return a > 0 ? a : a * b;
    }
}

// `dy` times the derivative by a, or else by b. Equal values of a maximum get half each.
__device__ inline float binary_gradient(int operation, bool by_a, float a, float b, float dy) {
    const float own = by_a ? a : b, other = by_a ? b : a;
    switch (operation) {
    case Operation::Add: return dy;
    case Operation::Sub: return by_a ? dy : -dy;
    case Operation::Mul: return dy * other;
    case Operation::Div: return by_a ? dy / b : -dy * (a / b / b);
    case Operation::Max: return own < other ? 0 : own == other ? dy / 2 : dy;
    case Operation::Min: return own > other ? 0 : own == other ? dy / 2 : dy;
    default: return by_a ? (a > 0 ? dy : dy * b) : (a > 0 ? 0 : dy * a);
    }
}
