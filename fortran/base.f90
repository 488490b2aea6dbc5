! Handles, strings and the status: what all twins share.
module sherd_fortran_base
    use, intrinsic :: iso_fortran_env, only: error_unit
    use sherd_fortran_constants
    use sherd_fortran_c
    implicit none
    public :: sherd_last_error, sherd_status_name

    ! Each holds the C pointer, for programs that mix the languages.
    type :: sherd_config
        type(c_ptr) :: handle = c_null_ptr
    end type
    type :: sherd_engine
        type(c_ptr) :: handle = c_null_ptr
    end type
    type :: sherd_checkpoint
        type(c_ptr) :: handle = c_null_ptr
    end type
    type :: sherd_claim
        type(c_ptr) :: handle = c_null_ptr
    end type
    type :: sherd_gpt2
        type(c_ptr) :: handle = c_null_ptr
    end type
    type :: sherd_net
        type(c_ptr) :: handle = c_null_ptr
        integer :: dimensions = -1 ! of the inputs' grid, if known
    end type
    type :: sherd_mlp
        type(c_ptr) :: handle = c_null_ptr
        integer :: inputs = 0, outputs = 0
    end type

    ! Interoperable types of one name and the same components are one type. So this is mpi_f08's, without
    ! the module file, which serves only the compiler that MPI was built with.
    type, bind(c) :: MPI_Comm
        integer(c_int) :: MPI_VAL
    end type

    interface
        integer(c_size_t) function strlen(text) bind(c)
            import
            type(c_ptr), value :: text
        end function
    end interface
contains
    pure function to_c(text)
        character(*), intent(in) :: text
        character(len_trim(text) + 1, c_char) :: to_c
        to_c = trim(text)//c_null_char
    end function

    function from_c(address) result(text)
        type(c_ptr), intent(in) :: address
        character(:), allocatable :: text
        character(kind=c_char), pointer :: letters(:)
        text = ""
        if (.not. c_associated(address)) return
        call c_f_pointer(address, letters, [strlen(address)])
        text = transfer(letters, repeat(" ", size(letters)))
    end function

    function sherd_last_error() result(text)
        character(:), allocatable :: text
        text = from_c(c_sherd_last_error())
    end function

    function sherd_status_name(status) result(text)
        integer, intent(in) :: status
        character(:), allocatable :: text
        text = from_c(c_sherd_status_name(status))
    end function

    ! As with Fortran's own stat=, a failure that the caller does not ask about ends the program.
    subroutine report(status, ierr)
        integer(c_int), intent(in) :: status
        integer, intent(out), optional :: ierr
        if (present(ierr)) then
            ierr = status
        else if (status /= 0) then
            write (error_unit, "(2a)") "sherd: ", sherd_last_error()
            error stop 1
        end if
    end subroutine

    ! Sets the last error to "BEFORE FIRST BETWEEN SECOND".
    integer function refusal(before, first, between, second)
        character(*), intent(in) :: before, between
        integer(c_int64_t), intent(in) :: first, second
        character(len(before) + len(between) + 48) :: message
        write (message, "(a, 1x, i0, a, 1x, i0)") before, first, between, second
        refusal = c_sherd_set_error(SHERD_ERR_ARGUMENT, to_c(message))
    end function

    type(c_ptr) function address_of(array)
        type(*), intent(in), target :: array(..)
        address_of = c_null_ptr
        if (size(array, kind=c_int64_t) /= 0) address_of = c_loc(array)
    end function
end module
