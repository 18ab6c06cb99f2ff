#include "cpu/schedule/entries.h"

namespace fastnn::cpu::FASTNN_BUILD {

extern const Backend kernels{
    .multiply = entries::multiply,
    .bias_add = entries::bias_add,
    .column_sums = entries::column_sums,
    .activate = entries::activate,
    .softmax = entries::softmax,
    .loss = entries::loss,
    .update = entries::update,
    .predict = entries::predict,
    .evaluate = entries::evaluate,
    .train = entries::train,
    .forward = entries::forward,
    .backward = entries::backward,
};

}  // namespace fastnn::cpu::FASTNN_BUILD
