// The frequencies of rotary embeddings, and the ways to stretch them over a longer context.
#pragma once

#include "architectures.h"

// transformers 4 writes rope_scaling, with rope_theta beside it. transformers 5 has both in rope_parameters.
Settings rope_section(Settings &settings);

// For `width` elements of a head. `theta` holds unless the section has its own.
RotaryConfig read_rotary(Settings &rope, const Config &config, int64_t width, double theta);

// YaRN's correction for the flatter softmax of a longer context.
double yarn_mscale(double factor, double weight);
