// Package condition evaluates a trigger's `if`, which is an expression in CEL.
//
// An author writes the expression, an outsider sends its input, and the runner
// evaluates it. So its cost is estimated when it is compiled, and counted when it runs.
package condition

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/cost"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/ext"
	"cel.dev/cel-go/interpreter"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	// maxCost is in CEL's units, of which a comparison takes about one.
	maxCost = 1_000_000
	// assumedSize is the length that the estimate gives each list, map and text of the input.
	assumedSize = 100
	maxTime     = 2 * time.Second
)

var environment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
		cel.Variable("input", cel.DynType), cel.Variable("headers", cel.MapType(cel.StringType, cel.StringType)),
		cel.OptionalTypes(), cel.CrossTypeNumericComparisons(true), ext.Strings(),
		cel.ASTValidators(cel.ValidateRegexLiterals(), cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals()),
	)
})

var programs, _ = lru.New[string, cel.Program](1000) // Fails only for a size below 1.

// Check says why an expression cannot be a condition.
func Check(expression string) error {
	_, err := compile(expression)
	return err
}

func compile(expression string) (cel.Program, error) {
	if program, ok := programs.Get(expression); ok {
		return program, nil
	}
	env, err := environment()
	if err != nil {
		return nil, err
	}
	ast, issues := env.Compile(expression)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		message, _, _ := strings.Cut(strings.TrimPrefix(first.Message, "Syntax error: "), " (in container")
		return nil, fmt.Errorf("is not valid CEL at character %d: %.300s; it may use input and headers, as in input.action == 'opened'",
			first.Location.Column()+1, message)
	}
	if result := ast.OutputType(); result != cel.BoolType && result != cel.DynType {
		return nil, fmt.Errorf("must be true or false, and this is of the type %s", result)
	}
	estimate, err := env.EstimateCost(ast, sizes{})
	if err != nil {
		return nil, err
	}
	if estimate.Max > maxCost {
		return nil, fmt.Errorf("could cost over %d steps with lists of %d items; nest fewer loops, or do this test in the program", maxCost, assumedSize)
	}
	program, err := env.Program(ast, cel.CostLimit(maxCost), cel.InterruptCheckFrequency(100))
	if err == nil {
		programs.Add(expression, program)
	}
	return program, err
}

type sizes struct{}

func (sizes) EstimateSize(cost.AstNode) *cost.SizeEstimate {
	return &cost.SizeEstimate{Max: assumedSize}
}

func (sizes) EstimateCallCost(string, string, *cost.AstNode, []cost.AstNode) *cost.CallEstimate {
	return nil
}

// ErrTooCostly means that it is not known whether the condition holds.
var ErrTooCostly = fault.New(fault.LimitExceeded, "the trigger's condition needs over %d steps or %s for this input", maxCost, maxTime).
	WithHint("test less in the condition, and the rest in the program")

// Holds evaluates an expression for a decoded JSON value, and headers whose names are in lower case.
// Any error but ErrTooCostly is one of the expression's, such as a field that the input lacks.
func Holds(ctx context.Context, expression string, input any, headers map[string]string) (bool, error) {
	program, err := compile(expression)
	if err != nil {
		return false, err
	}
	// A caller that has gone must not make the condition look false.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxTime)
	defer cancel()
	value, _, err := program.ContextEval(ctx, map[string]any{
		"input": input, "headers": anyCase{types.NewStringStringMap(types.DefaultTypeAdapter, headers)},
	})
	if err != nil && (ctx.Err() != nil || errors.As(err, new(interpreter.EvalCancelledError))) {
		return false, ErrTooCostly
	} else if err != nil {
		return false, err
	}
	holds, ok := value.Value().(bool)
	if !ok {
		return false, fmt.Errorf("its value is of the type %s, and not true or false", value.Type().TypeName())
	}
	return holds, nil
}

// anyCase finds a header however its name is written, as HTTP does.
type anyCase struct{ traits.Mapper }

func (m anyCase) Find(name ref.Val) (ref.Val, bool) { return m.Mapper.Find(lower(name)) }
func (m anyCase) Get(name ref.Val) ref.Val          { return m.Mapper.Get(lower(name)) }
func (m anyCase) Contains(name ref.Val) ref.Val     { return m.Mapper.Contains(lower(name)) }

func lower(name ref.Val) ref.Val {
	if text, ok := name.(types.String); ok {
		return types.String(strings.ToLower(string(text)))
	}
	return name
}
