// inliner: spends half a second in a function that an inlined function calls.
package main

import "time"

var state uint32 = 1

//go:noinline
func grind() {
	for round := 0; round < 1000000; round++ {
		state = state*1664525 + 1013904223
	}
}

func relay() {
	state++
	grind()
}

func main() {
	start := time.Now()
	for time.Since(start) < time.Second/2 {
		relay()
	}
}
