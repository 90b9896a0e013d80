// service SECONDS: answers made-up requests with the standard library.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"html/template"
	"os"
	"regexp"
	"time"
)

type order struct {
	ID    int
	Name  string
	Items map[string]int
}

var (
	page   = template.Must(template.New("").Parse("{{range .}}<li>{{.Name}} {{.Items}}</li>{{end}}"))
	number = regexp.MustCompile(`(\d)(\d+)`)
)

func orders() (all []order) {
	for id := 0; id < 300; id++ {
		all = append(all, order{id, fmt.Sprint("order ", id*7919), map[string]int{"size": id % 7}})
	}
	return all
}

//go:noinline
func view0() bool {
	text, _ := json.Marshal(orders())
	return json.Unmarshal(text, new([]order)) == nil
}

//go:noinline
func view1() bool { return page.Execute(new(bytes.Buffer), orders()) == nil }

//go:noinline
func view2() bool { return number.ReplaceAllString(fmt.Sprint(orders()), "$2$1") != "" }

//go:noinline
func route0() bool { return !view0() }

//go:noinline
func route1() bool { return !view1() }

//go:noinline
func route2() bool { return !view2() }

func main() {
	lifetime, _ := time.ParseDuration(os.Args[1] + "s")
	for end := time.Now().Add(lifetime); time.Now().Before(end); {
		if route0() || route1() || route2() {
			os.Exit(1)
		}
	}
}
