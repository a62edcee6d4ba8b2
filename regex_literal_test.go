package hashline

import (
	"strings"
	"testing"
)

// FuzzKernels compares the platform and generic versions of each kernel with a
// linear search.
func FuzzKernels(f *testing.F) {
	f.Add(strings.Repeat("abcdefghi", 20)+"XyZ", "xyz", "q", uint8(0), uint8(2), true)
	f.Add(strings.Repeat("x", 70)+"yz", "xyz", "z", uint8(1), uint8(40), false)
	f.Fuzz(func(t *testing.T, s, literal, otherLiteral string, index0, index1 uint8, ignoreCase bool) {
		if literal == "" {
			t.Skip()
		}
		caseMask := byte(0)
		if ignoreCase {
			caseMask = asciiCaseBit
		}
		pair := &pairKernel{
			offsets:     [2]int{int(index0 % maxLiteralSize), int(index1 % maxLiteralSize)},
			expected:    [2]byte{literal[0], literal[len(literal)-1]},
			caseMasks:   [2]byte{caseMask, caseMask},
			firstIsRare: !ignoreCase,
		}
		teddy := new(teddyKernel)
		teddy.addWindow(int(index0%teddyBucketCount), literal, strings.Repeat(string(rune(caseMask)), len(literal)))
		teddy.addWindow(int(index1%teddyBucketCount), otherLiteral+"z", strings.Repeat("\x00", len(otherLiteral)+1))
		for ; s != ""; s = s[min(len(s), 1+len(s)/8):] {
			findFirst := func(isCandidate func(i int) bool) (i int) {
				for i < len(s) && !isCandidate(i) {
					i++
				}
				return i
			}
			pairOffset := findFirst(func(i int) bool {
				first, second := i+pair.offsets[0], i+pair.offsets[1]
				return max(first, second) < len(s) && s[first]|caseMask == pair.expected[0] && s[second]|caseMask == pair.expected[1]
			})
			teddyOffset := findFirst(func(i int) bool { return teddy.matchBuckets(s[i:]) != 0 })
			got := [4]int{pair.findCandidate(s), pair.findCandidateGeneric(s), teddy.findCandidate(s), teddy.findCandidateGeneric(s)}
			if expected := [4]int{pairOffset, pairOffset, teddyOffset, teddyOffset}; got != expected {
				t.Fatalf("in %q: got offsets %v, expected %v", s, got, expected)
			}
		}
	})
}

func TestRequiredLiterals(t *testing.T) {
	for expr, expected := range map[string]string{
		"needle": "exact needle", "(?i)Ab": "exact ab", "ca(t|r)s?": "exact car cars cat cats", `\bctx\b`: "ctx",
		`\w+Error\(`: "Error(", `^func \(\w+\) Close`: ") Close", `[a-z]+\d*`: "", "x*": "", "foo|.": "",
	} {
		t.Run(expr, func(t *testing.T) {
			var got []string
			if prefilter := must(compilePattern(expr, patternOptions{})).prefilter; prefilter != nil {
				if prefilter.exact {
					got = append(got, "exact")
				}
				for _, literal := range prefilter.literals {
					got = append(got, literal.text)
				}
			}
			assertEqual(t, strings.Join(got, " "), expected)
		})
	}
}
