// Pooling and resampling of row-major planes. On each axis, a table lists the inputs of each result.
// A gradient has the transposed tables, so no two threads write one element.

struct Tap {
    int index, position;
    float weight;
};

struct WindowJob {
    unsigned count, results[3], inputs[3];
    // Where each axis begins in the list of first taps.
    unsigned tables[3];
    int winners_are_bytes;
};

// The buffers are the results, any winners, the inputs, the first tap of each result, and the taps.
template <class Visit> __device__ inline void for_each_tap(const Buffers &buffers, const WindowJob &job, Visit visit) {
    const Tap *begin[3], *end[3];
    unsigned plane = thread_number();
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
        const int *first = buffer<int>(buffers, 3) + job.tables[axis] + plane % job.results[axis];
        begin[axis] = buffer<Tap>(buffers, 4) + first[0], end[axis] = buffer<Tap>(buffers, 4) + first[1];
        plane /= job.results[axis];
    }
    for (const Tap *z = begin[0]; z < end[0]; ++z)
        for (const Tap *y = begin[1]; y < end[1]; ++y)
            for (const Tap *x = begin[2]; x < end[2]; ++x)
                visit(((plane * job.inputs[0] + z->index) * job.inputs[1] + y->index) * job.inputs[2] + x->index,
                        z->position + y->position + x->position, z->weight * y->weight * x->weight);
}

KERNEL(blend, WindowJob) {
    if (thread_number() >= job.count) return;
    float sum = 0;
    for_each_tap(buffers, job, [&](unsigned at, int, float weight) { sum += weight * buffer<float>(buffers, 2)[at]; });
    buffer<float>(buffers, 0)[thread_number()] = sum;
}

// The first of equal values wins, but the last NaN. An empty window gives the lowest finite value.
KERNEL(pool_max, WindowJob) {
    if (thread_number() >= job.count) return;
    float best = -3.40282347e38f;
    int winner = -1;
    for_each_tap(buffers, job, [&](unsigned at, int position, float) {
        const float x = buffer<float>(buffers, 2)[at];
        if (winner < 0 || x > best || is_nan(x)) best = x, winner = position;
    });
    buffer<float>(buffers, 0)[thread_number()] = best;
    if (!buffers.start[1]) return;
    if (job.winners_are_bytes)
        buffer<unsigned char>(buffers, 1)[thread_number()] = winner < 0 ? 0 : winner;
    else
        buffer<int>(buffers, 1)[thread_number()] = winner < 0 ? 0 : winner;
}

KERNEL(pool_max_gradient, WindowJob) {
    if (thread_number() >= job.count) return;
    float sum = 0;
    for_each_tap(buffers, job, [&](unsigned at, int position, float) {
        const int winner = job.winners_are_bytes ? buffer<unsigned char>(buffers, 1)[at] : buffer<int>(buffers, 1)[at];
        if (winner == position) sum += buffer<float>(buffers, 2)[at];
    });
    buffer<float>(buffers, 0)[thread_number()] = sum;
}
