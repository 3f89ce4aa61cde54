#include "cpu/kernels/wide/call.h"

#include <immintrin.h>

namespace pullback::internal {

template <typename Raw, typename... More>
void CallWide(Raw (*function)(Raw, More...), Raw& x, const More&... more) {
  x = function(x, more...);
}

#ifdef __AVX512F__
using Floats = __m512;
using Doubles = __m512d;
#else
using Floats = __m256;
using Doubles = __m256d;
#endif

template void CallWide(Floats (*)(Floats), Floats&);
template void CallWide(Doubles (*)(Doubles), Doubles&);
template void CallWide(Floats (*)(Floats, Floats), Floats&, const Floats&);
template void CallWide(Doubles (*)(Doubles, Doubles), Doubles&, const Doubles&);

}  // namespace pullback::internal
