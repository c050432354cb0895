#pragma once

#include <gmock/gmock.h>

#include <string>

#include "weft/error.h"

namespace weft::test {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

/// The text of the Error that `work` throws, which must have that code.
template <typename Work>
std::string error_of(ErrorCode code, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    return error.what();
  }
  return "nothing was thrown";
}

template <typename Work>
std::string refusal_of(const Work& work) {
  return error_of(ErrorCode::invalid_argument, work);
}

}  // namespace weft::test
