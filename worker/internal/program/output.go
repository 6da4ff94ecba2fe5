package program

import (
	"cmp"

	lru "github.com/hashicorp/golang-lru/v2"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/signature"
)

// outputSchemas holds the compiled ones by org and text. Checks of one schema take turns, so no two orgs share one.
var outputSchemas, _ = lru.New[[2]string, *signature.Schema](64) // This fails only for a size below 1.

// holdToSchema turns an output that does not fit the program's plain JSON Schema into a failure.
func (p *Program) holdToSchema(finish *hostv1.Finish) (err error) {
	if finish.GetOutputSchemaJson() == "" || finish.GetFailure() != nil {
		return nil
	}
	key := [2]string{p.Assignment.GetOrgId(), finish.GetOutputSchemaJson()}
	schema, ok := outputSchemas.Get(key)
	if !ok {
		if schema, err = signature.Compile([]byte(finish.GetOutputSchemaJson())); err != nil {
			return signature.Unusable("outputSchema", err)
		}
		outputSchemas.Add(key, schema)
	}
	output := cmp.Or(finish.GetOutputJson(), "null")
	var refusal *fault.Error
	err = p.Account.Decoding([]byte(output), func() { refusal = schema.Check("the program's output", output) })
	if refusal != nil {
		finish.Kind = &hostv1.Finish_Failure{Failure: &hostv1.Failure{
			Code: refusal.Code, Message: refusal.Message, Violations: refusal.Violations, Fatal: true,
			Hint: cmp.Or(refusal.Hint, "correct what run returns, or the outputSchema"),
		}}
	}
	return err
}
