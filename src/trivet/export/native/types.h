/* These types are the same in every export, so one model's output can be another's input. */
#ifndef TRIVET_TYPES_1
#define TRIVET_TYPES_1

#define TRIVET_MAX_RANK 16
#define TRIVET_UNKNOWN (-1)

typedef enum trivet_status {
    TRIVET_OK = 0,
    TRIVET_INVALID_ARGUMENT = 1,   /* a null, misaligned or overlapping pointer, or a bad option */
    TRIVET_WRONG_DTYPE = 2,
    TRIVET_WRONG_SHAPE = 3,        /* a rank or an axis, or axes that do not fit each other */
    TRIVET_FAILED_CHECK = 4,       /* a size that comes from the inputs' values does not fit */
    TRIVET_INDEX_OUT_OF_RANGE = 5, /* such as a token that is not in the vocabulary */
    TRIVET_BUFFER_TOO_SMALL = 6,
    TRIVET_NOT_EXPORTED = 7,       /* the call may be valid, but needs code that this export lacks */
    TRIVET_OUT_OF_MEMORY = 8,
    TRIVET_TIMED_OUT = 9,
    TRIVET_UNSUPPORTED_CPU = 10,
    TRIVET_THREAD_FAILED = 11
} trivet_status;

/* An element of fewer than 8 bits takes a byte, and lies in its low bits. */
typedef enum trivet_dtype {
    TRIVET_NO_DTYPE = 0,
    TRIVET_BOOL = 1,
    TRIVET_INT8 = 2, TRIVET_INT16 = 3, TRIVET_INT32 = 4, TRIVET_INT64 = 5,
    TRIVET_UINT8 = 6, TRIVET_UINT16 = 7, TRIVET_UINT32 = 8, TRIVET_UINT64 = 9,
    TRIVET_FLOAT16 = 10, TRIVET_BFLOAT16 = 11, TRIVET_FLOAT32 = 12, TRIVET_FLOAT64 = 13,
    TRIVET_INT4 = 14, TRIVET_UINT4 = 15, TRIVET_INT2 = 16, TRIVET_UINT2 = 17,
    TRIVET_FLOAT8_E4M3FN = 18, TRIVET_FLOAT8_E4M3FNUZ = 19,
    TRIVET_FLOAT8_E5M2 = 20, TRIVET_FLOAT8_E5M2FNUZ = 21, TRIVET_FLOAT8_E8M0FNU = 22,
    TRIVET_FLOAT6_E2M3FN = 23, TRIVET_FLOAT6_E3M2FN = 24, TRIVET_FLOAT4_E2M1FN = 25
} trivet_dtype;

/* Dense and row-major. The data of an input is never written. */
typedef struct trivet_tensor {
    void *data;   /* aligned to the size of an element */
    size_t bytes; /* the size of that buffer, which may be more than the shape needs */
    trivet_dtype dtype;
    int32_t rank;
    int64_t shape[TRIVET_MAX_RANK];
} trivet_tensor;

/* An input or output, as the model declares it. */
typedef struct trivet_spec {
    const char *name;
    size_t element_bytes;
    trivet_dtype dtype;
    int32_t rank;                  /* or TRIVET_UNKNOWN */
    const int64_t *shape;          /* TRIVET_UNKNOWN for a free axis */
    const char *const *axis_names; /* NULL for a fixed axis */
} trivet_spec;

typedef struct trivet_description {
    const char *fingerprint; /* Model.fingerprint in Python: equal ones give equal bits */
    const char *isa;
    size_t weight_bytes;
    size_t input_count;
    const trivet_spec *inputs;
    size_t output_count;
    const trivet_spec *outputs;
} trivet_description;

/* Zero is the default of each field. */
typedef struct trivet_options {
    size_t threads;       /* per call; by default what affinity and the container's quota allow */
    size_t memory_limit;  /* the most bytes that one call may allocate */
    uint64_t timeout_ns;  /* the longest that one call may take, checked between steps */
    uint64_t reserved[5]; /* must be zero */
} trivet_options;

typedef struct trivet_memory {
    size_t scratch_bytes;
    size_t output_bytes;
    size_t exact; /* 0 if the run will need more, for sizes that depend on the inputs' values */
} trivet_memory;

/* The cause of a failure, and its fix on a second line. Empty after a success. */
typedef struct trivet_error {
    char message[1024];
} trivet_error;

#endif /* TRIVET_TYPES_1 */
