// Recurrent layers.
#include "harness.hpp"

#include <numeric>

namespace {

constexpr memory::dim STEPS = 4, BATCH = 3, LAYERS = 2, WIDTH = 20;
constexpr int STATE = DNNL_ARG_SRC_ITER, CELL = DNNL_ARG_SRC_ITER_C, LAST_STATE = DNNL_ARG_DST_ITER,
              LAST_CELL = DNNL_ARG_DST_ITER_C, STATE_WEIGHTS = DNNL_ARG_WEIGHTS_ITER;
constexpr rnn_direction DIRECTIONS[] = {rnn_direction::unidirectional_left2right,
        rnn_direction::unidirectional_right2left, rnn_direction::bidirectional_concat,
        rnn_direction::bidirectional_sum};

struct Stack {
    Desc src, state, weights, bias, dst;

    Stack(rnn_direction direction, memory::dim gates, memory::dim biases) {
        const memory::dim count = direction >= rnn_direction::bidirectional_concat ? 2 : 1;
        src = plain({STEPS, BATCH, WIDTH}), state = plain({LAYERS, count, BATCH, WIDTH});
        weights = f32({LAYERS, count, WIDTH, gates, WIDTH});
        bias = plain({LAYERS, count, biases, WIDTH});
        dst = plain({STEPS, BATCH, direction == rnn_direction::bidirectional_concat ? 2 * WIDTH : WIDTH});
    }
};

// Runs both passes. Each reads the weights in a layout of its own.
void train(const std::string &name, const primitive_desc_base &forward,
        const primitive_desc_base &backward, std::vector<int> inputs, const std::vector<int> &outputs) {
    const auto with_weights = [](const primitive_desc_base &pd, Args given) {
        for (int number : {WEIGHTS, STATE_WEIGHTS})
            given[number] = filled(pd.query_md(query::exec_arg_md, number), number, -0.4, 0.4);
        return given;
    };
    const auto gradients = [](std::vector<int> numbers) {
        for (int &number : numbers) number += DIFF_SRC - SRC;
        return numbers;
    };
    inputs.insert(inputs.end(), {SRC, STATE, WEIGHTS, STATE_WEIGHTS, BIAS});
    Args saved = run(name, forward, inputs, outputs, with_weights(forward, {}));
    saved.erase(DNNL_ARG_SCRATCHPAD);
    run(name, backward, gradients(outputs), gradients(inputs), with_weights(backward, saved));
}

} // namespace

TEST(lstms) {
    for (rnn_direction direction : DIRECTIONS) {
        const auto [src, state, weights, bias, dst] = Stack(direction, 4, 4);
        const lstm_forward::primitive_desc forward(
                cpu, training, direction, src, state, state, weights, weights, bias, dst, state, state);
        const lstm_backward::primitive_desc backward(cpu, prop_kind::backward, direction, src, state,
                state, weights, weights, bias, dst, state, state, src, state, state, weights, weights,
                bias, dst, state, state, forward);
        train("direction" + label(direction), forward, backward, {CELL}, {DST, LAST_STATE, LAST_CELL});
    }
}

template <class Forward, class Backward, class... Activation>
static void one_state(memory::dim gates, memory::dim biases, Activation... activation) {
    for (rnn_direction direction : DIRECTIONS) {
        const auto [src, state, weights, bias, dst] = Stack(direction, gates, biases);
        const typename Forward::primitive_desc forward(
                cpu, training, activation..., direction, src, state, weights, weights, bias, dst, state);
        const typename Backward::primitive_desc backward(cpu, prop_kind::backward, activation...,
                direction, src, state, weights, weights, bias, dst, state, src, state, weights, weights,
                bias, dst, state, forward);
        train("cell" + label(gates, biases, direction), forward, backward, {}, {DST, LAST_STATE});
    }
}

TEST(cells_with_one_state) {
    one_state<vanilla_rnn_forward, vanilla_rnn_backward>(1, 1, alg::eltwise_tanh);
    one_state<gru_forward, gru_backward>(3, 3);
    one_state<lbr_gru_forward, lbr_gru_backward>(3, 4);
}

// oneDNN's gradients of this cell are not those of its forward pass, so ours are held to differences.
TEST(gru_with_attention) {
    const auto direction = rnn_direction::unidirectional_left2right;
    const Desc data = plain({3, 1, 2}), scores = plain({3, 1, 1}), state = plain({1, 1, 1, 2}),
               weights = plain({1, 1, 2, 3, 2}), bias = plain({1, 1, 3, 2});
    const augru_forward::primitive_desc forward(
            cpu, training, direction, data, state, scores, weights, weights, bias, data, {});
    constexpr int SCORES = DNNL_ARG_AUGRU_ATTENTION;
    Args given = run("forward", forward, {SRC, STATE, WEIGHTS, STATE_WEIGHTS, BIAS}, {DST},
            {{SCORES, filled(scores, 1, 0, 1)}});
    if (!on_oxidnn) return;
    const augru_backward::primitive_desc backward(cpu, prop_kind::backward, direction, data, state,
            scores, weights, weights, bias, data, {}, data, state, scores, weights, weights, bias, data,
            {}, forward);
    std::vector<int> gradients;
    for (int number : {SRC, STATE, SCORES, WEIGHTS, STATE_WEIGHTS, BIAS})
        gradients.push_back(number + DIFF_SRC - SRC);
    given[DIFF_DST] = holding(data, Floats(6, 1));
    given = run("backward", backward, gradients, {}, given);

    for (int number : {SRC, STATE, SCORES}) {
        float &first = *static_cast<float *>(given[number].get_data_handle());
        const auto total_after = [&](float change) {
            first += change;
            const Floats results = values_of(run("", forward, {}, {}, given)[DST]);
            return std::accumulate(results.begin(), results.end(), 0.0);
        };
        const double above = total_after(0.01), slope = (above - total_after(-0.02)) / 0.02;
        first += 0.01;
        CHECK(std::abs(slope - values_of(given[number + DIFF_SRC - SRC])[0]) < 2e-3);
    }
}

TEST(lstm_of_bytes) {
    const auto direction = rnn_direction::unidirectional_left2right;
    const Stack floats(direction, 4, 4);
    primitive_attr attributes;
    attributes.set_rnn_data_qparams(50, 60);
    attributes.set_rnn_weights_qparams(0, {60});
    const Desc data = plain(floats.src.get_dims(), type::u8),
               weights(floats.weights.get_dims(), type::s8, tag::any);
    const lstm_forward::primitive_desc pd(cpu, inference, direction, data, {}, {}, weights, weights,
            floats.bias, data, {}, {}, attributes);
    Args given = {{SRC, filled(data, 1, 0, 120)}};
    for (int number : {WEIGHTS, STATE_WEIGHTS}) {
        memory from = filled(plain(weights.get_dims()), number, -0.4, 0.4);
        given[number] = {pd.query_md(query::exec_arg_md, number), cpu};
        reorder(from, given[number], attributes).execute(queue, from, given[number]);
    }
    // A state may round the other way.
    run("u8", pd, {BIAS}, {DST}, given, 0.02);
}
