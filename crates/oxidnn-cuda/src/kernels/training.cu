// The loss, the optimisers' steps and dropout's mask. All buffers are row-major.

struct LossJob {
    long long ignored_label;
    unsigned count, classes;
    int ignores, gives_slopes;
    float smoothing;
    int filler;
};

// The buffers are each class's term, whether each sample counts, the log-probabilities and the labels.
KERNEL(cross_entropy, LossJob) {
    const unsigned at = thread_number(), sample = at / job.classes, own_class = at % job.classes;
    if (at >= job.count) return;
    const long long label = buffer<long long>(buffers, 3)[sample];
    const bool counts = !(job.ignores && label == job.ignored_label);
    const float target = job.smoothing / job.classes + (label == own_class ? 1 - job.smoothing : 0);
    const float logarithm = buffer<float>(buffers, 2)[at];
    // A class that is ruled out by a logit of minus infinity costs nothing unless it is a target.
    const float term = job.gives_slopes ? expf(logarithm) - target : target > 0 ? -logarithm * target : 0;
    buffer<float>(buffers, 0)[at] = counts ? term : 0;
    if (own_class == 0) buffer<float>(buffers, 1)[sample] = counts;
}

struct UpdateJob {
    unsigned count;
    int moments;
};

// 1 - beta^step, without the rounding of a beta that is close to 1.
__device__ inline float share_seen(double beta, double step) { return -expm1f(float(step) * log1pf(float(beta - 1))); }

// The buffers are the new weights and two moments, the old ones, the gradient and the settings.
KERNEL(update, UpdateJob) {
    const unsigned at = thread_number();
    if (at >= job.count) return;
    const auto element = [&](int number) -> float & { return buffer<float>(buffers, number)[at]; };
    const double *settings = buffer<double>(buffers, 7);
    const float rate = settings[0], weight = element(3), gradient = element(6);
    float direction = float(settings[1]) * weight;
    if (job.moments == 0) {
        direction += gradient;
    } else if (job.moments == 1) {
        element(1) = direction += float(settings[2]) * element(4) + gradient;
    } else {
        const float mean = float(settings[2]) * element(4) + float(1 - settings[2]) * gradient;
        const float square = float(settings[3]) * element(5) + float(1 - settings[3]) * gradient * gradient;
        const float deviation = sqrtf(square / share_seen(settings[3], settings[5]));
        direction += mean / share_seen(settings[2], settings[5]) / (deviation + float(settings[4]));
        element(1) = mean, element(2) = square;
    }
    element(0) = weight - rate * direction;
}

struct MaskJob {
    unsigned count, threshold;
};

__device__ inline unsigned scramble(unsigned bits) {
    bits = (bits ^ bits >> 16) * 0x85ebca6b;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35;
    return bits ^ bits >> 16;
}

// The CPU's generator, so that a seed drops the same elements on both. The buffers are the mask and the seed.
KERNEL(dropout_mask, MaskJob) {
    if (thread_number() >= job.count) return;
    const unsigned long long seed = *buffer<unsigned long long>(buffers, 1);
    const unsigned high = scramble(unsigned(seed >> 32) ^ 0x9e3779b9), key = scramble(unsigned(seed) ^ high);
    const unsigned toss = scramble(scramble(thread_number() + key) ^ scramble(key + high));
    buffer<unsigned char>(buffers, 0)[thread_number()] = toss >> 1 >= job.threshold;
}
