package hashline

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// parseFingerprints returns the fingerprints of the file that s describes. In s, a space
// separates lines, _ is a blank line, > is a tab and ~ is a space.
func parseFingerprints(s string) []fingerprint {
	t := splitLines(strings.NewReplacer(" ", "\n", "_", "", ">", "\t", "~", " ").Replace(s)+"\n", '\n')
	return computeFingerprints(t, lineRange{0, t.lineCount()})
}

// formatMatches returns the file description old, with - for each unmatched line.
func formatMatches(old string, newIndex []int32) string {
	lines := strings.Fields(old)
	for i, j := range newIndex {
		if j < 0 {
			lines[i] = "-"
		}
	}
	return strings.Join(lines, " ")
}

func TestAlignRules(t *testing.T) {
	for _, c := range []struct{ name, old, new, expected string }{
		// Matching by content.
		{"a shift", "a b c", "x y a b c", "a b c"},
		{"duplicates between unique lines", "a } b }", "x p q a } b }", "a } b }"},
		{"no unique lines", "r r x r r", "r r y r r", "r r - r r"},
		{"unique lines of a gap", "a p x q b x c", "a r x s b x c", "a - x - b x c"},
		{"a formatter", "if~x: >f(a,b) g", "if~x~: ~~f(a,~b) g", "if~x: >f(a,b) g"},
		{"a moved block matches nothing", "a b c F r e G x y z r e d", "a b c G x y z s e F r e d", "a b c - - - G x y z - - d"},
		{"a moved line next to its duplicate", "e _ g", "e g e _", "- - -"},
		{"a blank line does not indicate a move", "d _ c _", "d d _ _", "d - - _"},
		{"a long moved block", "F" + strings.Repeat(" r", 70) + " G H" + strings.Repeat(" r", 70), "G H s" + strings.Repeat(" r", 69) + " F" + strings.Repeat(" r", 70), strings.Repeat("- ", 71) + "G H" + strings.Repeat(" -", 70)},
		{"a move with no unique line", "I r h i I r e F l e j k", "I r h i F l x I r e j k", "I r h i - - - F l - j k"},

		// Paths.
		{"a near copy at the same position", "a >p >q b", "x >p >q b", "- - - b"},
		{"a renamed grandparent", "a >p >>q b", "x >p >>q b", "- - - b"},
		{"a wrapped block", "a b c d", "a with >b c d", "a - c d"},
		{"another section", "[a] p q", "[b] p q", "- - -"},
		{"new quotes", "if~'a': >p", `if~"a": >p`, "- >p"},
		{"a new parameter", "def~f(a): >p", "def~f(a,b): >p", "- >p"},
		{"a wrapped signature", "def~f(a)->T: >p >q", "def~f( >a, )->T: >p >q", "- >p >q"},
		{"a brace below a renamed header", "f( >a ) { >p }", "g( >a ) { >p }", "- - - - - -"},
		{"another argument", "it(a,{ >p })", "it(b,{ >p })", "- - -"},
		{"another function of the same name", "def~f(a): >p >q >r", "def~f(a): >x def~f(b): >p >q >r", "def~f(a): - - -"},
		{"a second end of a signature", "def~f( ):A >p >q >r", "def~f( ):A >x ):B >p >q >r", "def~f( ):A - - -"},

		// Next to a gap.
		{"a duplicate next to an insertion", "h i F p q e f", "h i F s q G p q e f", "h i F - - e f"},
		{"a duplicate above a deletion", "h i j r F r k l m", "h i j r k l m", "h i j - - - k l m"},
		{"a duplicate further from the gap", "h i j k r l m", "h i j r x k r l m", "h i j - - l m"},
		{"two reliable matches end the scan", "h j k r l m", "h r x j k r l m", "h j k r l m"},
		{"a duplicate in another block is not ambiguous", "f >a >r >b", "f >a >if >>r >r >b", "f >a >r >b"},
		{"a duplicate in another block is not reliable", "f >a >k >r >q >b >c", "f >a >q >if >>r >k >r >q >b >c", "f >a - - - >b >c"},
		{"a duplicate directly above, in another block", "a b else >p c d", "a b else >if >>x >else >>p c d", "a b - - c d"},
		{"a duplicate closing brace directly above", "a f{ >p } c d", "a f{ >p } g{ >q } c d", "a f{ >p } c d"},
		{"a duplicate closing parenthesis directly above", "a f( >p ) c d", "a f( >p ) g( >q ) c d", "a f( >p ) c d"},
		{"a duplicate further above", "r a >r", "r a", "r a -"},
		{"four lines repeated in another block", "f >k >p >q >r >s a b", "f >x >>p >>q >>r >>s >k >p >q >r >s a b", "f >k >p >q >r >s a b"},
		{"five repeated lines are a copy", "f >k >p >q >r >s >t a b", "f >x >>p >>q >>r >>s >>t >k >p >q >r >s >t a b", "f - - - - - - a b"},
		{"five lines repeated in another order", "f >k >p >q >r >s >t a b", "f >x >>t >>s >>r >>q >>p >k >p >q >r >s >t a b", "f >k >p >q >r >s >t a b"},
		{"a copied block keeps the matches of its original", "a f{ >p >q >r >s >t } b c", "a f{ >p >q >r >s >t } g{ >p >q >r >s >t } b c", "a f{ >p >q >r >s >t } b c"},
		{"a duplicate beyond a reliable match", "h i p r k l m", "h i r k x >r l m", "h i - r k l m"},
		{"a blank line that can slide, beyond a reliable match", "h i _ k l m", "h i _ k _ x l m", "h i _ k l m"},
		{"a short run with a duplicate bracket", "a b f{ >p } c d", "a b f{ >x >p } g{ >q } c d", "a b f{ - - c d"},
		{"a short run with a duplicate bracket and a blank line", "a b f{ >p } _ c d", "a b f{ >x >p } _ g{ >q } _ c d", "a b f{ - - - c d"},
		{"a blank line that can slide", "h i _ l m", "h i _ x _ l m", "h i - l m"},
		{"a blank line next to a deletion", "h i _ x _ l m", "h i _ l m", "h i - - - l m"},
		{"a blank line that cannot slide", "h i _ l m", "h i x _ y _ l m", "h i _ l m"},
		{"a blank line after a reliable match", "h i j k _ l m", "h i j _ x k _ l m", "h i j k _ l m"},
		{"a short run between new lines", "h i p k q l m", "h i x y k z l m", "h i - k - l m"},
		{"a short run next to a copy", "h i p k q l m", "h i x m k z l m", "h i - - - l m"},
		{"a short run next to a removed duplicate", "h i p m k q l m", "h i x k z l m", "h i - - - - l m"},
		{"a short run at the top", "k a b c", "k c a b c", "k a b c"},
		{"a gap with ranges of equal length", "h r x r i", "h r r r i", "h r - r i"},
		{"a gap whose ranges have a common line with different paths", "c r >r", "c r r", "c r -"},
		{"a record added and another removed", "v m a a m b b m c c", "v m x x m a a m b b", "v - - - - - - - - -"},

		// Between two gaps.
		{"a blank line in a near copy", "a >p _ >q b", "x >p _ >q b", "- - - - b"},
		{"a blank line in a block that was only wrapped", "a p _ q b", "a with >p _ >q b", "a - _ - b"},
		{"a blank line in a block that was only unwrapped", "a with >p _ >q b", "a p _ q b", "a - - _ - b"},
		{"a blank line moved across a line", "h i _ k p l m", "h i k _ l m", "h i - - - l m"},
	} {
		t.Run(c.name, func(t *testing.T) {
			assertEqual(t, formatMatches(c.old, alignLines(parseFingerprints(c.old), parseFingerprints(c.new))), c.expected)
		})
	}
}

func TestMatchLinesKeepsAmbiguousMatches(t *testing.T) {
	const old, new = "a >p >q r b", "x >p >q r r b"
	if got, expected := formatMatches(old, runLineAligner(parseFingerprints(old), parseFingerprints(new)).newIndex), "- >p >q r b"; got != expected {
		t.Errorf("got %s, expected %s", got, expected)
	}
}

// TestMatchDepthIsBounded aligns versions in which each numbered line is unique only
// in the range after the previous one. Unlimited recursion would take quadratic time.
func TestMatchDepthIsBounded(t *testing.T) {
	var old, new strings.Builder
	for n := 100; n > 0; n-- {
		fmt.Fprintf(&old, "old %d %d ", n-1, n)
		fmt.Fprintf(&new, "new %d %d ", n-1, n)
	}
	newIndex := runLineAligner(parseFingerprints("top "+old.String()+"-1 0 a"), parseFingerprints("start "+new.String()+"-1 0 b")).newIndex
	if deepest := newIndex[3*50]; newIndex[3] < 0 || deepest >= 0 {
		t.Errorf("the first unique line matches %d and the 50th %d; expected only the first to match", newIndex[3], deepest)
	}
}

func TestParents(t *testing.T) {
	for _, c := range []struct {
		name, lines string
		expected    []int32
	}{
		{"indentation", "a >b _ >>c >d e", []int32{-1, 0, -1, 1, 0, -1}},
		{"tab stops", "a ~~~~b >c ~~>d ~~~~~~~~~e", []int32{-1, 0, 1, 1, 3}},
		{"closing brackets", "if{ >a }else{ >b } c[ ] d", []int32{-1, 0, 0, 2, 2, -1, 5, -1}},
		{"a brace on its own line", "f() { >a }", []int32{-1, 0, 1, 1}},
		{"a brace in a macro", `f()\ {\ >a\`, []int32{-1, 0, 1}},
		{"a brace after parameters", "f( >a ) { >b", []int32{-1, 0, 0, 0, 3}},
		{"records", "[ >{ >}, >{a}, >{b}", []int32{-1, 0, 1, 0, 0}},
		{"the end of a signature", "f( >a ): >b", []int32{-1, 0, 0, 2}},
		{"sections", "[a] b [[c]] d", []int32{-1, 0, -1, 2}},
		{"headings", "##~a b ###~c d ##~e", []int32{-1, 0, 0, 2, -1}},
		{"no headings", "#~a b ##c d [e][f] g >[h] >i", []int32{-1, -1, -1, -1, -1, -1, 5, 5}},
	} {
		t.Run(c.name, func(t *testing.T) { assertEqual(t, computeParents(parseFingerprints(c.lines)), c.expected) })
	}
}

func TestFingerprintNames(t *testing.T) {
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"func~F(a)~{", "func~F(b)~{", true},
		{"func~(t~T)~F(a)~{", "func~(t~T)~F(b)~{", true},
		{"export~async~function~f(a)~{", "export~async~function~f(b)~{", true},
		{"func~(t~T)~F()~{", "func~(t~T)~G()~{", false},
		{"func~(t~T)~F()~{", "func~(t~U)~F()~{", false},
		{"func(a~A)~func(b~B)~{", "func(a~A)~func(c~C)~{", false},
		{"function~(a)~{", "function~(b)~{", false},
		{"void~f(int~a)~{", "void~f(long~a)~{", false},
		{"if~f(a):", "if~f(b):", false},
		{"é:", "è:", false},
	} {
		t.Run(c.a, func(t *testing.T) {
			if a, b := parseFingerprints(c.a)[0].name, parseFingerprints(c.b)[0].name; (a == b) != c.same {
				t.Errorf("name hashes are %#x, and %#x for %s; expected equal: %v", a, b, c.b, c.same)
			}
		})
	}
}

func TestFingerprintFields(t *testing.T) {
	fingerprints := parseFingerprints(">f(a,~b) ~f(a,~b)~ >f(a,\u00a0b) >~")
	line, reindented, respaced, blank := fingerprints[0], fingerprints[1], fingerprints[2], fingerprints[3]
	if reindented.content != line.content || reindented.spacing != line.spacing || reindented.indent == line.indent {
		t.Errorf("re-indenting turns %+v into %+v", line, reindented)
	}
	if respaced.content != line.content || respaced.spacing == line.spacing || respaced.indent != line.indent {
		t.Errorf("respacing turns %+v into %+v", line, respaced)
	}
	if blank != (fingerprint{}) {
		t.Errorf("a blank line has %+v", blank)
	}
	// Stored ledgers contain fingerprints: if these values change, the store format must change.
	expected := fingerprint{content: 0x29e8c56c6584d20c, indent: 0x49f11875, spacing: 0x976d03a3, name: 0xf256211b, depth: 8, kind: plainLine}
	if line != expected {
		t.Errorf("got %#v, expected %#v", line, expected)
	}
	if size := reflect.TypeFor[fingerprint]().Size(); size != 24 || binary.Size(line) != 24 {
		t.Errorf("a fingerprint takes %d bytes, and its fields %d; expected 24", size, binary.Size(line))
	}
}

// A sourceBlock is a header that is unique in its file, and a body of distinct lines.
// Other blocks have the same body lines, but a header and a line together identify one
// line of the file, so that two versions have only one correct alignment.
type sourceBlock struct {
	header string
	body   []string
}

// A blockGenerator generates random blocks and edits.
type blockGenerator struct {
	*rand.Rand
	nameCount int
}

func (g *blockGenerator) newName() string {
	g.nameCount++
	return fmt.Sprint("name", g.nameCount)
}

func (g *blockGenerator) newBlock() sourceBlock {
	block := sourceBlock{header: g.newName()}
	// With a body of one line, a pasted and rewritten copy is indistinguishable from an insertion.
	for _, n := range g.Perm(6)[:2+g.IntN(4)] {
		block.body = append(block.body, fmt.Sprint("common", n))
	}
	return block
}

// editBlocks returns a copy of blocks with one random edit.
func (g *blockGenerator) editBlocks(blocks []sourceBlock) []sourceBlock {
	blocks = slices.Clone(blocks)
	i := g.IntN(len(blocks))
	body := slices.Clone(blocks[i].body)
	switch line := g.IntN(len(body)); g.IntN(7) {
	case 0:
		moved := blocks[i]
		return slices.Insert(slices.Delete(blocks, i, i+1), g.IntN(len(blocks)), moved)
	case 1:
		return slices.Delete(blocks, i, i+1)
	case 2:
		return slices.Insert(blocks, i, g.newBlock())
	case 3: // paste a copy with another header
		return slices.Insert(blocks, i+g.IntN(2), sourceBlock{g.newName(), body})
	case 4: // replace the block with such a copy
		blocks[i].header = g.newName()
	case 5:
		blocks[i].body = slices.Insert(body, line, g.newName())
	case 6:
		blocks[i].body = slices.Replace(body, line, line+1, g.newName())
	}
	return blocks
}

// formatBlocks returns a file description for parseFingerprints, with indent before each
// body line, and the identity of each line.
func formatBlocks(blocks []sourceBlock, indent string) (description string, identities []string) {
	var lines []string
	for _, block := range blocks {
		lines = append(lines, block.header)
		identities = append(identities, block.header)
		for _, line := range block.body {
			lines = append(lines, indent+line)
			identities = append(identities, block.header+"/"+line)
		}
	}
	return strings.Join(lines, " "), identities
}

// FuzzAlign checks that no line is matched with a line of another identity.
func FuzzAlign(f *testing.F) {
	for seed := range uint64(300) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		checkMatches := func(oldBlocks, newBlocks []sourceBlock, indent string) {
			old, oldIdentities := formatBlocks(oldBlocks, indent)
			new, newIdentities := formatBlocks(newBlocks, indent)
			for i, j := range alignLines(parseFingerprints(old), parseFingerprints(new)) {
				if j >= 0 && oldIdentities[i] != newIdentities[j] {
					t.Fatalf("%s matches %s\nold: %s\nnew: %s", oldIdentities[i], newIdentities[j], old, new)
				}
			}
		}
		const maxEdits = 4
		g := blockGenerator{Rand: rand.New(rand.NewPCG(seed, 0))}
		var original []sourceBlock
		for range maxEdits + 1 + g.IntN(4) {
			original = append(original, g.newBlock())
		}
		edited := original
		for range maxEdits {
			edited = g.editBlocks(edited)
			checkMatches(original, edited, ">")
		}

		// Without indentation all paths are equal, so only the other rules apply.
		i, j := g.IntN(len(original)), g.IntN(len(original))
		swapped := slices.Clone(original)
		swapped[i], swapped[j] = swapped[j], swapped[i]
		checkMatches(original, swapped, "")

		// Paste a copy below a block, and rewrite the first line of the original's body.
		pasted := slices.Insert(slices.Clone(original), i+1, sourceBlock{g.newName(), original[i].body})
		pasted[i].body = append([]string{g.newName()}, original[i].body[1:]...)
		checkMatches(original, pasted, "")
	})
}

// FuzzAlignArbitraryFingerprints checks that matches are in order and have equal content,
// even with fingerprints that no text has, as in a corrupt stored ledger.
func FuzzAlignArbitraryFingerprints(f *testing.F) {
	f.Add("abc}de}", "ade}bc}")
	f.Add("\x00\xff\x12\x86b", "\x00\xff\x12\x86b")
	f.Add("", "")
	f.Fuzz(func(t *testing.T, a, b string) {
		makeFingerprints := func(s string) (lines []fingerprint) {
			for _, c := range []byte(s) {
				lines = append(lines, fingerprint{content: uint64(c % 11), name: uint32(c % 3), depth: uint16(c>>4) * 0x1111, kind: nestingKind(c % 9)})
			}
			return lines
		}
		old, new := makeFingerprints(a), makeFingerprints(b)
		previous := int32(-1)
		for i, j := range alignLines(old, new) {
			if a == b && int(j) != i {
				t.Fatalf("line %d matches %d in identical versions", i, j)
			}
			if j < 0 {
				continue
			}
			if j <= previous || old[i].content != new[j].content {
				t.Fatalf("line %d %+v matches %d %+v; the previous match is %d", i, old[i], j, new[j], previous)
			}
			previous = j
		}
		for i, parent := range computeParents(old) {
			if parent < -1 || int(parent) >= i {
				t.Fatalf("line %d has parent %d", i, parent)
			}
		}
	})
}

// adversarialVersions returns pairs of versions of n lines that are worst cases for alignment.
func adversarialVersions(n int) map[string][2][]fingerprint {
	lines := func(f func(i int) int) []fingerprint {
		fingerprints := make([]fingerprint, n)
		for i := range fingerprints {
			fingerprints[i] = fingerprint{content: computeDigest(fmt.Sprint(f(i))), kind: plainLine}
		}
		return fingerprints
	}
	distinct, same := lines(func(i int) int { return i }), lines(func(int) int { return 0 })
	order := rand.New(rand.NewPCG(1, 1)).Perm(n)
	return map[string][2][]fingerprint{
		"equal":    {same, same[1:]},
		"reversed": {distinct, lines(func(i int) int { return n - i })},
		"shuffled": {distinct, lines(func(i int) int { return order[i] })},
		"periodic": {lines(func(i int) int { return i % 7 }), lines(func(i int) int { return (i + 3) % 7 })},
		"zigzag":   {distinct, lines(func(i int) int { return i ^ 1 })},
		"nested":   {lines(func(i int) int { return i/2 + i%2*2 }), lines(func(i int) int { return i/2 + (1-i%2)*2 })},
	}
}

func BenchmarkAlign(b *testing.B) {
	for _, n := range []int{10_000, 100_000, 1_000_000} {
		for name, v := range adversarialVersions(n) {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				for b.Loop() {
					alignLines(v[0], v[1])
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/line")
			})
		}
	}
}

func BenchmarkFingerprints(b *testing.B) {
	const source = "// sum adds up the weights of the items that are in stock.\nfunc sum(items []item) (total int) {\n" +
		"\tfor _, it := range items {\n\t\tif it.count > 0 {\n\t\t\ttotal += it.weight * it.count\n\t\t}\n\t}\n\treturn total\n}\n\n"
	t := splitLines(strings.Repeat(source, 200), '\n')
	b.ReportAllocs()
	for b.Loop() {
		computeFingerprints(t, lineRange{0, t.lineCount()})
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*t.lineCount()), "ns/line")
}
