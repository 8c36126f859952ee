package shard

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// Limits on the size of a graph.
const (
	FileLimit    = 16 << 20 // bytes
	maxOperators = 50_000
	maxOperands  = 200_000 // over all operators
	maxDims      = 16
	maxLength    = 1 << 40
	maxBytes     = 1 << 60
)

const (
	graphVersion = 1
	exportAgain  = "write it again with motley.export_graph"
)

// ReadGraph reads what motley.export_graph writes.
func ReadGraph(file *input.File) (*Graph, error) {
	document := file.JSON()
	if file.Err() != nil {
		return nil, fmt.Errorf("%w or, if the graph was cut short, %s", file.Err(), exportAgain)
	}
	if !document.IsMapping() || document.Fields().Get("format").Text("") != "motley-graph" {
		return nil, input.Place{File: file.Name}.Refuse("not a graph", "write one with motley.export_graph")
	}
	document.Fields().Get("version").Required("1").Version(graphVersion)
	root := document.Fields("format", "version", "fingerprint", "batch", "inputs", "buffers", "parameters", "operators", "loss")
	r := reader{file: file, named: map[string]int{}, Graph: &Graph{
		Batch:       root.Get("batch").Required("32").Int(1, 1, cost.MaxGlobalBatch),
		fingerprint: root.Get("fingerprint").Text(""),
	}}
	r.define(root.Get("inputs"), batchInput)
	r.define(root.Get("buffers"), buffer)
	r.define(root.Get("parameters"), parameter)
	r.readOperators(root.Get("operators").Required("[]"))
	loss := root.Get("loss").Required(`"mean"`)
	r.loss = r.find(loss)
	if file.Err() == nil && r.tensors[r.loss].elements() != 1 {
		loss.Refuse("the loss is not one number", "return the batch's mean loss from loss_of")
	}
	if file.Err() != nil {
		return nil, file.Err()
	}
	r.analyse()
	return r.Graph, nil
}

type reader struct {
	*Graph
	file     *input.File
	named    map[string]int
	operands int
}

func (r *reader) readOperators(list input.Value) {
	items := list.List()
	if len(items) > maxOperators {
		list.Refuse(fmt.Sprintf("%d operators are past the limit of %d", len(items), maxOperators), "export a smaller model")
		return
	}
	// Results are named first, so that a cycle can be told from a name that is missing.
	defined := len(r.tensors)
	fields := make([]input.Fields, len(items))
	r.ops = make([]op, len(items))
	for i, item := range items {
		fields[i] = item.Fields("op", "module", "block", "in", "out", "letters", "linear", "keeps", "flops", "view", "random", "affine")
		r.ops[i].out = r.define(fields[i].Get("out"), result)
	}
	for i, f := range fields {
		if r.file.Err() != nil {
			return
		}
		r.readOperator(&r.ops[i], f, defined)
		defined += len(r.ops[i].out)
	}
}

func (r *reader) readOperator(o *op, f input.Fields, defined int) {
	*o = op{
		name: f.Get("op").Required(`"linear"`).Text(""), module: f.Get("module").Text(""), block: f.Get("block").Text(""),
		flops: f.Get("flops").Float(0, 0, 1e30), view: f.Get("view").Bool(false), random: f.Get("random").Bool(false), affine: f.Get("affine").Bool(false),
		out: o.out, keeps: map[int]bool{},
	}
	for _, name := range f.Get("in").List() {
		o.in = append(o.in, r.find(name))
		if o.in[len(o.in)-1] >= defined {
			name.Refuse(fmt.Sprintf("%s reads %s before it is computed, so the graph has a cycle or is out of order",
				input.Quote(o.name), input.Quote(name.Text(""))), exportAgain)
		}
	}
	r.operands += len(o.in) + len(o.out)
	if r.operands > maxOperands {
		f.Get("in").Refuse(fmt.Sprintf("the graph is past the limit of %d operands and results", maxOperands), "export a smaller model")
	}
	for _, name := range f.Get("keeps").List() {
		o.keeps[r.find(name)] = true
	}
	for _, set := range f.Get("linear").List() {
		var operands []int
		for _, operand := range set.List() {
			operands = append(operands, operand.Int(0, 0, len(o.in)-1))
		}
		o.linear = append(o.linear, operands)
		if len(operands) == 0 || len(o.linear) > maxDims {
			set.Refuse("linear has an empty set of operands, or too many sets", exportAgain)
		}
	}
	if letters := f.Get("letters"); letters.Present() && r.file.Err() == nil {
		r.readLetters(o, letters)
	}
	if o.affine && (len(o.in) < 2 || len(o.out) != 1) {
		f.Get("affine").Refuse("an affine operator needs two operands and one result", exportAgain)
	}
}

var lettersForm = regexp.MustCompile(`^[a-z.,]*->[a-z.,]*$`)

func (r *reader) readLetters(o *op, v input.Value) {
	words := func(side string, count int) []string {
		if count == 0 && side == "" {
			return []string{}
		}
		return strings.Split(side, ",")
	}
	in, out, _ := strings.Cut(v.Text(""), "->")
	o.letters = append(words(in, len(o.in)), words(out, len(o.out))...)
	tensors := o.tensors()
	fits := lettersForm.MatchString(v.Text("")) && len(o.letters) == len(tensors)
	for port := 0; fits && port < len(tensors); port++ {
		fits = len(o.letters[port]) == len(r.tensors[tensors[port]].shape)
	}
	if !fits {
		v.Refuse(fmt.Sprintf("the letters %s do not match the tensors of %s", input.Quote(v.Text("")), input.Quote(o.name)), exportAgain)
	}
}

func (r *reader) define(list input.Value, as role) (defined []int) {
	for _, item := range list.List() {
		if r.file.Err() != nil {
			break
		}
		f := item.Fields("name", "shape", "item_bytes", "grad")
		t := tensor{name: f.Get("name").Required(`"x"`).Text(""), role: as, grad: f.Get("grad").Bool(false)}
		for _, length := range f.Get("shape").Required("[32, 8]").List() {
			if text := length.Text(""); text == "" || text[0] < '0' || text[0] > '9' {
				length.Refuse(input.Quote(t.name)+" has a dynamic shape", "a program needs fixed shapes, so pad every batch to one size and "+exportAgain)
			}
			t.shape = append(t.shape, length.Int(0, 0, maxLength))
		}
		t.bytes = t.elements() * float64(f.Get("item_bytes").Int(4, 1, 16))
		if len(t.shape) > maxDims || t.bytes > maxBytes {
			item.Refuse(fmt.Sprintf("%s is past the limit of %d dimensions or 2^60 bytes", input.Quote(t.name), maxDims), "export a smaller model or batch")
		}
		if _, taken := r.named[t.name]; taken {
			item.Refuse("two tensors are named "+input.Quote(t.name), exportAgain)
		}
		r.named[t.name] = len(r.tensors)
		defined = append(defined, len(r.tensors))
		r.tensors = append(r.tensors, t)
	}
	return defined
}

func (r *reader) find(name input.Value) int {
	t, ok := r.named[name.Verbatim()]
	if !ok {
		name.Refuse("no tensor is named "+input.Quote(name.Verbatim()), exportAgain)
	}
	return t
}
