// The three products of a dense stage.
#pragma once

#include "cpu/schedule/stages.h"

namespace fastnn::cpu::FASTNN_BUILD {

// The part of Stages::forward and Stages::backward that belongs to the stage `i`.
void dense_forward(const Crew& crew, const Stages& stages, const Buffers& buffers, int i,
                   Index rows);
void dense_backward(const Crew& crew, const Stages& stages, const Buffers& buffers, int i,
                    Index rows, const Sink& sink);

}  // namespace fastnn::cpu::FASTNN_BUILD
