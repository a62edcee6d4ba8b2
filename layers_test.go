package hashline

import (
	"go/ast"
	"go/build"
	"go/importer"
	"go/parser"
	gotoken "go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A layer is a row of the table in docs/how-it-works.md.
type layer struct {
	filePrefixes []string // file name prefixes
	isPure       bool     // the layer must not import os
}

func readLayers(t *testing.T) (layers []layer) {
	_, table, _ := strings.Cut(string(must(os.ReadFile("docs/how-it-works.md"))), "| layer | files | job | touches |\n|---|---|---|---|\n")
	table, _, _ = strings.Cut(table, "\n\n")
	for row := range strings.SplitSeq(table, "\n") {
		cells := strings.Split(row, "|")
		layers = append(layers, layer{regexp.MustCompile(`[a-z]+`).FindAllString(cells[2], -1), strings.TrimSpace(cells[4]) == "nothing"})
	}
	assertEqual(t, len(layers), 8)
	return layers
}

// TestLayers checks that each source file references only its own layer and the layers
// listed before it in docs/how-it-works.md.
func TestLayers(t *testing.T) {
	layers, fset := readLayers(t), gotoken.NewFileSet()
	findLayerIndex := func(file string) int {
		prefix, _, _ := strings.Cut(strings.TrimSuffix(filepath.Base(file), ".go"), "_")
		i := slices.IndexFunc(layers, func(l layer) bool { return slices.Contains(l.filePrefixes, prefix) })
		if i < 0 {
			t.Fatalf("%s belongs to no layer in docs/how-it-works.md", file)
		}
		return i
	}
	pkg := must(build.ImportDir(".", 0))
	var files []*ast.File
	for _, name := range slices.Concat(pkg.GoFiles, pkg.IgnoredGoFiles) {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file := must(parser.ParseFile(fset, name, nil, 0))
		for _, spec := range file.Imports {
			if path := strings.Trim(spec.Path.Value, `"`); path == "unsafe" && name != "text.go" || path == "os" && layers[findLayerIndex(name)].isPure {
				t.Errorf("%s must not import %s", name, path)
			}
		}
		if slices.Contains(pkg.GoFiles, name) {
			files = append(files, file)
		}
	}
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("type checking requires go in PATH")
	}
	info := &types.Info{Uses: map[*ast.Ident]types.Object{}}
	checkedPackage := must((&types.Config{Importer: importer.Default()}).Check("hashline", fset, files, info))
	for id, object := range info.Uses {
		usePosition := fset.Position(id.Pos())
		if object.Pkg() == checkedPackage && findLayerIndex(fset.Position(object.Pos()).Filename) > findLayerIndex(usePosition.Filename) {
			t.Errorf("%s references %s, which is declared in a higher layer, in %s", usePosition, id.Name, fset.Position(object.Pos()).Filename)
		}
	}
}
