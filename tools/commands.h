/* The subcommands. Each gets the arguments from its own name on, and returns the exit status. */
#ifndef SHERD_TOOLS_COMMANDS_H
#define SHERD_TOOLS_COMMANDS_H

/* For a mistake on the command line; any other failure is EXIT_FAILURE. */
enum { EXIT_USAGE = 2 };

/* For a run that was told to stop, has saved, and can be resumed; sysexits.h calls it a temporary failure. */
enum { EXIT_INTERRUPTED = 75 };

int command_config(int argc, char **argv);
int command_evaluate(int argc, char **argv);
int command_export(int argc, char **argv);
int command_info(int argc, char **argv);
int command_plan(int argc, char **argv);
int command_train(int argc, char **argv);
int command_verify(int argc, char **argv);

#endif
