/* As much of NVIDIA's management library as HAMi's device plugin calls, for cards that do not exist.
 * Build with -DCARDS and -DCARD_MEMORY (MiB). Creating /run/failed-card-N makes card N report a fatal error. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, TIMEOUT = 10 };
enum { XID_EVENT = 8, FELL_OFF_THE_BUS = 79, LOOK_MILLISECONDS = 100 };

typedef struct { unsigned index; char uuid[48]; } Card;
typedef struct { uint64_t total, free, used; } Memory;
typedef struct { char short_bus_id[16]; unsigned domain, bus, device, device_id, subsystem_id; char bus_id[32]; } Pci;
typedef struct { Card *card; uint64_t type, data; unsigned gpu_instance, compute_instance; } Event;

static Card cards[CARDS];

__attribute__((constructor)) static void make_cards(void) {
    for (unsigned i = 0; i < CARDS; i++) {
        cards[i].index = i;
        sprintf(cards[i].uuid, "GPU-%08x-0000-4000-8000-000000000000", 0xca4d0000 + i);
    }
}

static int answer(char *buffer, unsigned size, const char *text) {
    snprintf(buffer, size, "%s", text);
    return SUCCESS;
}

int nvmlInit(void) { return SUCCESS; }
int nvmlInit_v2(void) { return SUCCESS; }
int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int code) { return code == SUCCESS ? "Success" : "Error in the fake NVML"; }
int nvmlSystemGetDriverVersion(char *buffer, unsigned size) { return answer(buffer, size, "570.86.15"); }
int nvmlSystemGetCudaDriverVersion(int *version) { *version = 12080; return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) { *count = CARDS; return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card **card) {
    if (index >= CARDS) return INVALID_ARGUMENT;
    *card = &cards[index];
    return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, Card **card) {
    for (unsigned i = 0; i < CARDS; i++)
        if (strcmp(uuid, cards[i].uuid) == 0) return nvmlDeviceGetHandleByIndex_v2(i, card);
    return NOT_FOUND;
}

int nvmlDeviceGetUUID(Card *card, char *buffer, unsigned size) { return answer(buffer, size, card->uuid); }
int nvmlDeviceGetName(Card *card, char *buffer, unsigned size) { return answer(buffer, size, "NVIDIA L4"); }
int nvmlDeviceGetIndex(Card *card, unsigned *index) { *index = card->index; return SUCCESS; }
int nvmlDeviceGetMinorNumber(Card *card, unsigned *minor) { return nvmlDeviceGetIndex(card, minor); }
int nvmlDeviceGetMigMode(Card *card, unsigned *current, unsigned *pending) { return NOT_SUPPORTED; }

int nvmlDeviceGetCudaComputeCapability(Card *card, int *major, int *minor) {
    *major = 8;
    *minor = 9;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(Card *card, Memory *memory) {
    uint64_t bytes = (uint64_t)CARD_MEMORY << 20;
    *memory = (Memory){.total = bytes, .free = bytes};
    return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(Card *card, Pci *pci) {
    *pci = (Pci){.bus = 0xc0 + card->index};
    sprintf(pci->bus_id, "00000000:%02X:00.0", pci->bus);
    return SUCCESS;
}

int nvmlEventSetCreate(void **set) { *set = cards; return SUCCESS; }
int nvmlEventSetFree(void *set) { return SUCCESS; }
int nvmlDeviceGetSupportedEventTypes(Card *card, uint64_t *types) { *types = XID_EVENT; return SUCCESS; }
int nvmlDeviceRegisterEvents(Card *card, uint64_t types, void *set) { return SUCCESS; }

int nvmlEventSetWait_v2(void *set, Event *event, unsigned milliseconds) {
    for (unsigned waited = 0; waited < milliseconds; waited += LOOK_MILLISECONDS) {
        for (unsigned i = 0; i < CARDS; i++) {
            char path[32];
            sprintf(path, "/run/failed-card-%u", i);
            if (unlink(path) == 0) {
                *event = (Event){&cards[i], XID_EVENT, FELL_OFF_THE_BUS, UINT32_MAX, UINT32_MAX};
                return SUCCESS;
            }
        }
        usleep(LOOK_MILLISECONDS * 1000);
    }
    return TIMEOUT;
}
