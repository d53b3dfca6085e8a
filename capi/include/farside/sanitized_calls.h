/* Under ThreadSanitizer, the calls that send or hear something say so. See sanitizer.h. Messages and the calls of
 * other headers do it where they are defined, and the library does it for the calls that set a job up. */

#ifdef FARSIDE_THREAD_SANITIZER

#define gex_RMA_PutBlocking(...) FARSIDE_SENDING(gex_RMA_PutBlocking(__VA_ARGS__))
#define gex_RMA_PutNB(...) FARSIDE_SENDING(gex_RMA_PutNB(__VA_ARGS__))
#define gex_RMA_PutNBI(...) FARSIDE_SENDING(gex_RMA_PutNBI(__VA_ARGS__))
#define gex_RMA_PutBlockingVal(...) FARSIDE_SENDING(gex_RMA_PutBlockingVal(__VA_ARGS__))
#define gex_RMA_PutNBVal(...) FARSIDE_SENDING(gex_RMA_PutNBVal(__VA_ARGS__))
#define gex_RMA_PutNBIVal(...) FARSIDE_SENDING(gex_RMA_PutNBIVal(__VA_ARGS__))
#define farside_start_barrier(...) FARSIDE_SENDING(farside_start_barrier(__VA_ARGS__))
#define farside_barrier_notify(...) FARSIDE_SENDING(farside_barrier_notify(__VA_ARGS__))

#define gex_RMA_GetBlocking(...) FARSIDE_HEARING(gex_RMA_GetBlocking(__VA_ARGS__))
#define gex_RMA_GetBlockingVal(...) FARSIDE_HEARING(gex_RMA_GetBlockingVal(__VA_ARGS__))
#define gex_Event_Test(...) FARSIDE_HEARING(gex_Event_Test(__VA_ARGS__))
#define gex_Event_TestSome(...) FARSIDE_HEARING(gex_Event_TestSome(__VA_ARGS__))
#define gex_Event_TestAll(...) FARSIDE_HEARING(gex_Event_TestAll(__VA_ARGS__))
#define gex_NBI_Test(...) FARSIDE_HEARING(gex_NBI_Test(__VA_ARGS__))
#define gasnet_barrier_try(...) FARSIDE_HEARING(gasnet_barrier_try(__VA_ARGS__))
#define farside_event_wait_inline(...) FARSIDE_HEARING(farside_event_wait_inline(__VA_ARGS__))
#define farside_implicit_wait_inline(...) FARSIDE_HEARING(farside_implicit_wait_inline(__VA_ARGS__))
#define farside_wait_some(...) FARSIDE_HEARING(farside_wait_some(__VA_ARGS__))
#define farside_wait_all(...) FARSIDE_HEARING(farside_wait_all(__VA_ARGS__))
#define farside_barrier_wait(...) FARSIDE_HEARING(farside_barrier_wait(__VA_ARGS__))

/* Another thread may have had the buffer before. */
#define gex_AM_PrepareRequestMedium(...) FARSIDE_HEARING(gex_AM_PrepareRequestMedium(__VA_ARGS__))
#define gex_AM_PrepareReplyMedium(...) FARSIDE_HEARING(gex_AM_PrepareReplyMedium(__VA_ARGS__))

#define farside_barrier(...) FARSIDE_EXCHANGING(farside_barrier(__VA_ARGS__))
#define farside_team_barrier(...) FARSIDE_EXCHANGING(farside_team_barrier(__VA_ARGS__))
#define gex_TM_Split(...) FARSIDE_EXCHANGING(gex_TM_Split(__VA_ARGS__))
#define gex_TM_Create(...) FARSIDE_EXCHANGING(gex_TM_Create(__VA_ARGS__))
#define gex_TM_Destroy(...) FARSIDE_EXCHANGING(gex_TM_Destroy(__VA_ARGS__))

#endif
