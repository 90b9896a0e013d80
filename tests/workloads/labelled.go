// labelled MS: has the label step=K, and span K + 1, exactly while it is in stepK.
package main

import (
	"context"
	"fmt"
	"os"
	"runtime/pprof"
	"strconv"
	"time"
)

func spin() {
	for end := time.Now().Add(2 * time.Millisecond); time.Now().Before(end); {
		for turn := 0; turn < 20000; turn++ {
		}
	}
}

//go:noinline
func step0(context.Context) { spin() }

//go:noinline
func step1(context.Context) { spin() }

//go:noinline
func step2(context.Context) { spin() }

func main() {
	milliseconds, _ := strconv.Atoi(os.Args[1])
	steps := []func(context.Context){step0, step1, step2}
	end := time.Now().Add(time.Duration(milliseconds) * time.Millisecond)
	for turn := 0; time.Now().Before(end); turn++ {
		step := turn % 3
		labels := []string{"step", strconv.Itoa(step), "span_id", fmt.Sprintf("%016x", step+1)}
		labels = append(labels, "request.id", strconv.Itoa(turn), "pid", "own")
		// More than one bucket holds, where labels are a map.
		for other := 0; other < 8; other++ {
			labels = append(labels, fmt.Sprint("other", other), strconv.Itoa(step))
		}
		pprof.Do(context.Background(), pprof.Labels(labels...), steps[step])
	}
}
