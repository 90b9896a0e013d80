// hoarder FILE KEPT CHURNED: allocates that many KiB under two callers, and writes Go's own heap
// profile.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
)

var kept [][]byte
var last []byte

//go:noinline
func keep(count int) {
	if count > 0 {
		kept = append(kept, make([]byte, 1024))
		keep(count - 1)
	}
}

func churn(count int) {
	for ; count > 0; count-- {
		last = make([]byte, 1024)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	runtime.MemProfileRate = 1
	keep(must(strconv.Atoi(os.Args[2])))
	churn(must(strconv.Atoi(os.Args[3])))
	runtime.GC()
	must(0, pprof.WriteHeapProfile(must(os.Create(os.Args[1]))))
}
