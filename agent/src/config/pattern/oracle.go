// Reads patterns and texts, and says what Go's regexp makes of them when it anchors as Prometheus does.
package main

import (
	"encoding/json"
	"os"
	"regexp"
)

func main() {
	var input struct{ Patterns, Texts []string }
	if err := json.NewDecoder(os.Stdin).Decode(&input); err != nil {
		panic(err)
	}
	// For each pattern, the groups in each text. It is null for a pattern that is refused.
	answers := make([][][]string, len(input.Patterns))
	for at, pattern := range input.Patterns {
		_, unbalanced := regexp.Compile(pattern)
		anchored, err := regexp.Compile("^(?s:" + pattern + ")$")
		if unbalanced != nil || err != nil {
			continue
		}
		for _, text := range input.Texts {
			answers[at] = append(answers[at], anchored.FindStringSubmatch(text))
		}
	}
	if err := json.NewEncoder(os.Stdout).Encode(answers); err != nil {
		panic(err)
	}
}
