package desktop

import (
	"context"
	"slices"
	"strings"

	"github.com/jezek/xgb/xproto"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/computer/internal/keys"
)

// keyboard is the display's layout during one command.
type keyboard struct {
	*Desktop
	first  xproto.Keycode
	levels int
	syms   []xproto.Keysym
	// lent counts the keys that have been given a meaning since programs last had time to read them.
	lent int
}

func (d *Desktop) keyboard(ctx context.Context) (*keyboard, error) {
	setup := xproto.Setup(d.x)
	mapping, err := await(ctx, d, func() (*xproto.GetKeyboardMappingReply, error) {
		return xproto.GetKeyboardMapping(d.x, setup.MinKeycode, byte(setup.MaxKeycode-setup.MinKeycode+1)).Reply()
	})
	if err != nil {
		return nil, err
	}
	k := &keyboard{Desktop: d, first: setup.MinKeycode, levels: int(mapping.KeysymsPerKeycode), syms: mapping.Keysyms}
	for i := k.levels; i < len(k.syms); i += k.levels {
		if code := k.first + xproto.Keycode(i/k.levels); !slices.ContainsFunc(k.syms[i:i+k.levels], needed) && !slices.Contains(d.borrowed, code) {
			d.borrowed = append(d.borrowed, code)
		}
	}
	return k, nil
}

// needed is false for no symbol and for the vendors' ones, such as the volume.
// Borrowing their keys too means that few texts need a key twice.
func needed(sym xproto.Keysym) bool { return sym != 0 && sym < 1<<28 }

// find returns the keys to hold for a symbol. One that the layout lacks is put on a spare key.
func (k *keyboard) find(ctx context.Context, sym xproto.Keysym) ([]xproto.Keycode, error) {
	code, shifted := k.lookUp(sym)
	if at := slices.Index(k.borrowed, code); at >= 0 {
		return k.borrow(ctx, at, sym)
	} else if shifted {
		shift, _ := k.lookUp(xproto.Keysym(keys.Shift.Keysym))
		return []xproto.Keycode{shift, code}, nil
	} else if code != 0 {
		return []xproto.Keycode{code}, nil
	}
	if len(k.borrowed) == 0 {
		return nil, fault.New(fault.Unsupported, "the display's keyboard has no key for a character, and none to spare")
	}
	return k.borrow(ctx, 0, sym)
}

// lookUp returns the key that has a symbol, or 0.
func (k *keyboard) lookUp(sym xproto.Keysym) (code xproto.Keycode, shifted bool) {
	for level := range min(2, k.levels) {
		for i := level; i < len(k.syms); i += k.levels {
			if k.syms[i] == sym {
				return k.first + xproto.Keycode(i/k.levels), level == 1
			}
		}
	}
	return 0, false
}

func (k *keyboard) borrow(ctx context.Context, at int, sym xproto.Keysym) ([]xproto.Keycode, error) {
	code := k.borrowed[at]
	k.borrowed = append(slices.Delete(k.borrowed, at, at+1), code)
	row := k.syms[int(code-k.first)*k.levels:][:k.levels]
	if row[0] == sym {
		return []xproto.Keycode{code}, nil
	}
	// A program looks a key up when it gets to it, so a meaning must last until then.
	if k.lent++; k.lent > len(k.borrowed)/2 {
		if err := k.pause(ctx, 2*drawing); err != nil {
			return nil, err
		}
		k.lent = 1
	}
	for i := range row {
		row[i] = sym
	}
	xproto.ChangeKeyboardMapping(k.x, 1, code, byte(k.levels), row)
	return []xproto.Keycode{code}, nil
}

func (k *keyboard) strike(ctx context.Context, chord ...keys.Key) error {
	var held []xproto.Keycode
	for _, key := range chord {
		codes, err := k.find(ctx, xproto.Keysym(key.Keysym))
		if err != nil {
			return err
		}
		held = append(held, codes...)
	}
	for _, code := range held {
		k.fake(xproto.KeyPress, byte(code))
	}
	for _, code := range slices.Backward(held) {
		k.fake(xproto.KeyRelease, byte(code))
	}
	return ctx.Err()
}

func (d *Desktop) write(ctx context.Context, typing *computerv1.Typing) error {
	text := strings.ReplaceAll(typing.GetText(), "\r\n", "\n")
	if typing.GetSubmit() {
		text += "\n"
	}
	k, err := d.keyboard(ctx)
	for _, r := range text {
		if err == nil {
			err = k.strike(ctx, keys.Of(r))
		}
	}
	return err
}

func (d *Desktop) press(ctx context.Context, combination string) error {
	chord, err := keys.Parse(combination)
	if err != nil {
		return err
	}
	k, err := d.keyboard(ctx)
	if err != nil {
		return err
	}
	return k.strike(ctx, chord...)
}
