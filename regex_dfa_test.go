package hashline

import (
	"math/rand/v2"
	"testing"
	"unicode"
)

// isWordReference is a reference implementation of isUnicodeWord, without the table.
func isWordReference(r rune) bool {
	return unicode.IsLetter(r) || unicode.IsMark(r) || unicode.IsDigit(r) || r == 0x200C || r == 0x200D ||
		unicode.In(r, unicode.Nl, unicode.Pc, unicode.Other_Alphabetic)
}

func TestIsUnicodeWord(t *testing.T) {
	for r := range rune(0x20100) {
		if got, expected := isUnicodeWord(r), isWordReference(r); got != expected {
			t.Fatalf("isUnicodeWord(%U) = %v, expected %v", r, got, expected)
		}
	}
}

// TestWordEscapeAlphabetSize checks that word escapes do not expand to Unicode
// ranges, whose compilation would dominate a small search.
func TestWordEscapeAlphabetSize(t *testing.T) {
	program := must(compilePattern(`(?i)\b\w+[^\W\d]\W`, patternOptions{})).program()
	if count := len(program.rangeStarts); count >= 40 {
		t.Errorf("got %d rune ranges, expected fewer than 40", count)
	}
}

// TestDFACacheLimit runs a pattern with 2^20 states on all lanes.
func TestDFACacheLimit(t *testing.T) {
	const expr, maxBytes = `a[ab]{20}$`, 4096
	rng := rand.New(rand.NewPCG(5, 6))
	var body []byte
	var expected []int
	for range 500 {
		start := len(body)
		for range 50 {
			body = append(body, "ab"[rng.IntN(2)])
		}
		if body[len(body)-21] == 'a' {
			expected = append(expected, start)
		}
		body = append(body, '\n')
	}
	d := newLazyDFA(must(compilePattern(expr, patternOptions{})).program(), maxBytes)
	var got []int
	for _, line := range must(d.appendMatchingLines(t.Context(), nil, splitLines(string(body), '\n'), 0, len(body))) {
		got = append(got, int(line.start))
	}
	assertEqual(t, got, expected)
	assertLess(t, len(d.states), maxBytes/64)
}
