namespace shapes {
template <typename T> struct Square {
    T side;
    __attribute__((noipa)) T area(int scale) const { return side * side * scale; }
};
} // namespace shapes

extern "C" __attribute__((noipa)) int f(int n) { return n + 1; }

__attribute__((noipa)) int from_rust(int n) __asm__("_ZN5cairn4work17h0123456789abcdefE");
int from_rust(int n) { return n + 2; }

int main(int argc, char **) { return shapes::Square<long>{argc}.area(f(from_rust(argc))); }
