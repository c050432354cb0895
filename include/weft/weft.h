#pragma once

#include "weft/communicator.h"
#include "weft/error.h"
#include "weft/types.h"
