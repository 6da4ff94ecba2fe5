package cli

import "github.com/spf13/cobra"

func notificationsCommand() *cobra.Command {
	return &cobra.Command{Use: "notifications", Short: "Set up the channels that notifications use"}
}
