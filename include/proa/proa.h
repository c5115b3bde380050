// All of Proa's C++ interface. Its errors derive from std::runtime_error.
#pragma once

#include "proa/array.h"
#include "proa/files.h"
#include "proa/linalg.h"
#include "proa/nn.h"
#include "proa/optim.h"
#include "proa/pretrained.h"
#include "proa/training.h"
#include "proa/transforms.h"
