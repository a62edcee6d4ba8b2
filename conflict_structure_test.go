package hashline

import (
	"fmt"
	"strings"
	"testing"
)

// splitMarked returns source as a text, and the lines that end in each of marks, without those marks.
func splitMarked(source string, marks ...string) (*text, []lineRange) {
	ranges := make([]lineRange, len(marks))
	lines := strings.Split(source, "\n")
	for i := range lines {
		for k, mark := range marks {
			var isMarked bool
			if lines[i], isMarked = strings.CutSuffix(lines[i], mark); !isMarked {
				continue
			}
			if ranges[k].len() == 0 {
				ranges[k].lo = i
			}
			ranges[k].hi = i + 1
		}
	}
	return splitLines(strings.Join(lines, "\n"), '\n'), ranges
}

// In each source, ¶ marks the range, and ↑ and ↓ mark the lines that are attached to it.
func TestFindAttachedLines(t *testing.T) {
	for name, source := range map[string]string{
		"multi-line decorator":   "@route(↑\n    '/x',\n)\ndef f():¶",
		"multi-line attribute":   "    #[cfg(any(↑\n        unix,\n    ))]\n    fn f() {}¶",
		"blank line below it":    "@Test↑\n\nvoid f() {}¶",
		"template header":        "template <class T>↑\nvoid f() {}¶",
		"block comment":          "/**\n * Doc.\n */↑\nvoid f() {}¶",
		"Lua comment":            "--- Doc.↑\nfunction f() end¶",
		"detached comment":       "// Section.\n\nvoid f() {}¶",
		"trailing comment":       "int a; /* count */\nint b;¶",
		"include":                "#include <a.h>\nint b;¶",
		"Ruby assignment":        "@a = a\nb¶",
		"decorated predecessor":  "@x\ndef e():\n    pass\ndef f():¶",
		"nested line":            "def f():¶\n    a()¶\n\n# note\n    b()↓",
		"sibling":                "def f():¶\n    a()¶\ndef g():\n    b()",
		"else clause":            "if a:¶\n    b()¶\nelse:↓",
		"else of an outer block": "    b()¶\nelse:",
		"unindented list":        "b:¶\n- 2¶\n- 9↓",
		"next list item":         "- 2¶\n- 9",
		"key of a table":         "[b]¶\nx = 1¶\ny = 2↓",
		"next table":             "[b]¶\nx = 1¶\n[c]",
	} {
		t.Run(name, func(t *testing.T) {
			content, marked := splitMarked(source, "¶", "↑", "↓")
			found := []lineRange{findAttachedAbove(content, marked[0]), findAttachedBelow(content, marked[0])}
			assertEqual(t, fmt.Sprint(found), fmt.Sprint(marked[1:]))
		})
	}
}

// In each source, ¶ marks an edited line, and ← marks the name of the record that encloses it.
func TestFindRecordNames(t *testing.T) {
	for name, source := range map[string]string{
		"Python call":         "envs = [\n  Env(\n    name='a',←\n    size=1,¶\n  ),\n]",
		"after a comment":     "[\n  {\n  }, // dev\n  // next\n  {\n    id: 2,←\n    size: 1,¶\n  },\n]",
		"Go literal":          "[]*T{\n\t&pkg.T{\n\t\tSize: 1,¶\n\t\tName: \"a\",←\n\t},\n}",
		"PHP array":           "return [\n  [\n    'name' => 'a',←\n    'size' => 1,¶\n  ],\n];",
		"argument":            "a();\nlist.push({\n  key: 1,←\n  size: 1,¶\n});",
		"commented metadata":  "metadata:  # x\n# y\n  name: a←\nsize: 1¶",
		"inline metadata":     "metadata: {name: a}←\nsize: 1¶",
		"metadata of an item": "items:\n- kind: A\n  metadata:\n    name: a←\n  size: 1¶\n- kind: B",
		"commented table":     "[[env]] # x\nname = 'a'←\n[env.limits]\nsize = 1¶",
		"named mapping":       "staging:\n  name: a\n  size: 1¶",
		"function":            "func f() {\n\tname := 1\n\tg()¶\n}",
		"condition":           "func f() {\n\tif ok {\n\t\tname = 1\n\t\tg()¶\n\t}\n}",
	} {
		t.Run(name, func(t *testing.T) {
			content, marked := splitMarked(source, "¶", "←")
			assertEqual(t, fmt.Sprint(findRecordNames(findRecords(content), marked[0].lo)), fmt.Sprint(newLineSet(marked[1:])))
		})
	}
}
