

/* The model has state, which lives in the workspace. Each run that succeeds continues from the one
   before. This starts a new sequence, as after ${name}_init. */
#define ${NAME}_HAS_STATE 1
int ${name}_reset(void *workspace);