/* Uses each macro of the header. It is compiled as C and as C++. */
#include "mixprec.h"

int main(void) {
  MXP_CHECK(mxp_stream_synchronize(MXP_STREAM_HOST));
  MXP_CHECK(mxp_set_num_threads(-1));
  return 0;
}
