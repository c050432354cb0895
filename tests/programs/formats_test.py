"""The number formats against ml_dtypes, which scripts/test-python installs."""

import ctypes
import tempfile
import unittest

import ml_dtypes
import numpy as np
from programs import ROOT, run

FORMATS = {
    "Float16": np.float16,
    "BFloat16": ml_dtypes.bfloat16,
    "Float8E4M3": ml_dtypes.float8_e4m3fn,
    "Float8E5M2": ml_dtypes.float8_e5m2,
    "Float8E4M3Fnuz": ml_dtypes.float8_e4m3fnuz,
    "Float8E5M2Fnuz": ml_dtypes.float8_e5m2fnuz,
    "Float6E2M3": ml_dtypes.float6_e2m3fn,
    "Float4E2M1": ml_dtypes.float4_e2m1fn,
}
MX_ELEMENTS = {"Float8E4M3": 8, "Float6E2M3": 2, "Float4E2M1": 2}  # and their emax in the OCP specification

SOURCE = "\n".join(
    [
        '#include "numeric/mx.h"\nusing namespace weft::numeric;\nextern "C" {',
        *(f"float decode_{name}(unsigned code) {{ return {name}::decode(code); }}" for name in FORMATS),
        *(f"unsigned encode_{name}(float value) {{ return {name}::encode(value); }}" for name in FORMATS),
        *(
            f"unsigned scale_{name}(float largest) {{ return mx_scale<{name}>(bits_of(largest)); }}"
            for name in MX_ELEMENTS
        ),
        "float factor(unsigned scale) { return mx_factor(scale); }\n}",
    ]
)


def all_codes(dtype):
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=f"u{np.dtype(dtype).itemsize}")


class Formats(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        with tempfile.NamedTemporaryFile() as library:
            folders = (f"-I{ROOT}/src", f"-I{ROOT}/include")
            run("c++", "-std=c++20", "-shared", "-fPIC", *folders, "-xc++", "-", "-o", library.name, stdin=SOURCE)
            cls.library = ctypes.CDLL(library.name)

    def of_codes(self, name, codes):
        function = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_uint)((name, self.library))
        return np.array([function(code) for code in codes.tolist()], np.float32)

    def of_values(self, name, values):
        function = ctypes.CFUNCTYPE(ctypes.c_uint, ctypes.c_float)((name, self.library))
        return np.array([function(value) for value in values.tolist()])

    def test_every_code_and_every_rounding_boundary(self):
        for name, dtype in FORMATS.items():
            with self.subTest(name), np.errstate(invalid="ignore"):
                codes = all_codes(dtype)
                values = codes.view(dtype).astype(np.float32)
                np.testing.assert_array_equal(self.of_codes(f"decode_{name}", codes), values)
                finite = np.unique(values[np.isfinite(values)])
                middles = finite[:-1] / 2 + finite[1:] / 2
                probes = np.concatenate(
                    [finite, middles, *(np.nextafter(middles, np.float32(end)) for end in (-np.inf, np.inf))]
                )
                np.testing.assert_array_equal(
                    self.of_values(f"encode_{name}", probes), probes.astype(dtype).view(codes.dtype)
                )

    def test_scales_follow_the_specification(self):
        codes = np.arange(256, dtype=np.uint8)
        np.testing.assert_array_equal(
            self.of_codes("factor", codes), codes.view(ml_dtypes.float8_e8m0fnu).astype(np.float32)
        )
        powers = np.ldexp(np.float32(1), np.arange(-148, 128))
        largest = np.concatenate([powers, np.nextafter(powers, np.float32(0))])
        for name, emax in MX_ELEMENTS.items():
            exponents = np.floor(np.log2(largest.astype(np.float64))) - emax
            np.testing.assert_array_equal(self.of_values(f"scale_{name}", largest), np.maximum(exponents, -127) + 127)
            self.assertEqual(self.of_values(f"scale_{name}", np.array([0, np.inf, np.nan])).tolist(), [0, 255, 255])
