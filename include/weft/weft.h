#pragma once

#include "weft/communicator.h"
#include "weft/error.h"
#include "weft/group.h"
#include "weft/memory.h"
#include "weft/moe.h"
#include "weft/rms_norm.h"
#include "weft/settings.h"
#include "weft/types.h"
