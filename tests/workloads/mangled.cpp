// mangled MS: hot code in a member of a class template.
#include "workload.h"

namespace geometry {
template <typename Number> struct Solver {
  KEEP void solve(long us) { SPIN(us); }
};
} // namespace geometry

int main(int argc, char **argv) {
  CHECK(argc == 2);
  geometry::Solver<double>().solve(atol(argv[1]) * 1000);
  NO_TAIL_CALL();
}
