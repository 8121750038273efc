#include "quantise.h"

#include <cmath>
#include <cstring>

#include "core.h"
#include "lanes.h"

namespace ascsim {
namespace {

// Of a scale's 64 bits, the low 32 are a float of which 10 bits of the mantissa count.
float factor_of(uint64_t scale) { return float_of(scale & 0xffffe000); }
int32_t offset_of(uint64_t scale) { return int64_t(scale << 18) >> 55; }
bool gives_signed(uint64_t scale) { return scale >> 46 & 1; }
bool shifts_first(uint64_t scale) { return scale >> 36 & 1; }

uint8_t to_byte(float value, uint64_t scale) {
    const float rounded = value != value ? 0 : larger(-256.0f, smaller(std::rint(value), 255.0f));
    const int32_t least = gives_signed(scale) ? INT8_MIN : 0;
    return larger(least, smaller(int32_t(rounded) + offset_of(scale), least + UINT8_MAX));
}

}  // namespace

bool scales_each_column(QuantMode_t quant_mode) { return quant_mode >= DEQF16 && (quant_mode - DEQF16) % 2; }

void check_quantisation(const Results &results) {
    struct Types {
        Type from;
        TypeSet to;
    };
    static constexpr Types CASTS[] = {{F32, types(F16)}, {F32, types(BF16)}};
    // Each is two modes: with one scale, and with one for each column.
    static constexpr Types SCALINGS[] = {{I32, types(F16)},  {F32, types(I8, U8)}, {I32, types(I8, U8)},
                                         {I32, types(BF16)}, {F32, types(F16)},    {F32, types(BF16)},
                                         {F32, types(F32)}};
    require_type("the source of Fixpipe", results.from_type, types(F32, I32));
    require_range("quantPre", results.mode, NoQuant, VQF322F32_PRE);
    if (results.mode >= QS322BF16_PRE) require_3510("such quantPre");
    const Types wanted = results.mode == NoQuant ? Types{results.from_type, types(results.from_type)}
                         : results.mode < DEQF16 ? CASTS[results.mode - F322F16]
                                                 : SCALINGS[(results.mode - DEQF16) / 2];
    if (wanted.from == results.from_type && (wanted.to & types(results.to_type))) return;
    fail(Fault::BadParameter, "quantPre does not lead from %s to %s; Fixpipe does not choose it from the types",
         name_of(results.from_type), name_of(results.to_type));
}

void check_scale(uint64_t scale) {
    const float factor = factor_of(scale);
    if (factor != 0 && !std::isnormal(factor))
        fail(Fault::BadParameter, "a scale of Fixpipe is %g; it must be a normal number", factor);
    if (shifts_first(scale) && !device.is_3510())
        fail(Fault::Unsupported, "the simulator has no shift before a scale (bit 36)");
}

void quantise(uint8_t *to, uint8_t *sums, const uint64_t *scales, const Results &results) {
    const uint32_t count = results.columns;
    float *floats = (float *)sums;
    int32_t *integers = (int32_t *)sums;
    if (results.relu && results.from_type == I32) {
        for (uint32_t i = 0; i < count; i++) integers[i] = larger(integers[i], 0);
    } else if (results.relu) {
        for (uint32_t i = 0; i < count; i++) floats[i] = floats[i] < 0 ? 0 : floats[i];
    }
    if (results.mode >= DEQF16) {
        const bool from_integers = results.from_type == I32;
        for (uint32_t i = 0; i < count; i++)
            floats[i] = (from_integers ? integers[i] : floats[i]) * factor_of(scales[i]);
    }
    const bool saturates = !(core->settings.control & CoreSettings::FLOATS_OVERFLOW);
    switch (size_of(results.to_type)) {
    case 4: memcpy(to, sums, count * 4); break;
    case 2: convert(results.to_type, F32, RoundMode::CAST_RINT, saturates, count, to, floats); break;
    default:
        for (uint32_t i = 0; i < count; i++) to[i] = to_byte(floats[i], scales[i]);
    }
}

}  // namespace ascsim
