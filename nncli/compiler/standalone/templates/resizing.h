

/* The model has open extents. The shapes and sizes above are the largest that can occur, and a run
   uses the start of each tensor: row-major, in the shape that the extents give it.

$formulas */
$macros

/* Sets the open extents, in the order above, for all later runs. ${name}_init sets the maxima.
   Returns BAD_DATA beyond a maximum, or if the model cannot run at that size. Runs then return
   BAD_STATE until a resize succeeds. */
int ${name}_resize(void *workspace, const int32_t extents[]);

/* Each writes one extent for each axis. An output's shape that depends on the data is that of the
   last run; before a run, the function returns BAD_STATE. */
int ${name}_input_shape(const void *workspace, int input, int32_t shape[]);
int ${name}_output_shape(const void *workspace, int output, int32_t shape[]);